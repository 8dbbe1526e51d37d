# For routers of your own. It needs no cloud credential operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base

# Set the API version: v1alpha1 (CUDNBgpConfig) or v1beta1 (BGPCloudConfiguration).
components:
  - ../../crds/v1alpha1

# Set the image that you built and pushed.
images:
  - name: peerkeeper
    newName: registry.example.com/peerkeeper
    newTag: 0.1.0

patches:
  # That operator's namespace exists only with the CloudCredential capability.
  - target:
      name: peerkeeper-credentials
    patch: |
      $patch: delete
      kind: RoleOrRoleBinding
      metadata:
        name: peerkeeper-credentials
