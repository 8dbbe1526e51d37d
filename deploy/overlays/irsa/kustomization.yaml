# Credentials from an IAM role, by way of the pod identity webhook.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base

# Set the API version: v1alpha1 (CUDNBgpConfig) or v1beta1 (BGPCloudConfiguration).
components:
  - ../../crds/v1alpha1
  # On ROSA, uncomment this.
  # - ../../components/user-workload-monitoring

# Set the image that you built and pushed.
images:
  - name: peerkeeper
    newName: registry.example.com/peerkeeper
    newTag: 0.1.0

patches:
  # Uncomment this and set the role, unless the ServiceAccount has the annotation already.
  # - patch: |
  #     apiVersion: v1
  #     kind: ServiceAccount
  #     metadata:
  #       name: openshift-bgp-cloud-connector-controller-manager
  #       namespace: openshift-bgp-cloud-connector
  #       annotations:
  #         eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/peerkeeper
  # With a role of its own, the operator has no use for the right to ask for credentials.
  - target:
      name: peerkeeper-credentials
    patch: |
      $patch: delete
      kind: RoleOrRoleBinding
      metadata:
        name: peerkeeper-credentials
