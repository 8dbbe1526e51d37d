# Credentials from OpenShift's cloud credential operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base

# Set the API version: v1alpha1 (CUDNBgpConfig) or v1beta1 (BGPCloudConfiguration).
# Azure and GCP need v1beta1.
components:
  - ../../crds/v1alpha1
  - ../../components/bound-token
  # On ROSA, uncomment this.
  # - ../../components/user-workload-monitoring

# Set the image that you built and pushed.
images:
  - name: peerkeeper
    newName: registry.example.com/peerkeeper
    newTag: 0.1.0

patches:
  # On a cluster that uses STS, uncomment this and set the role. docs/azure.md and docs/gcp.md
  # name the variables for workload identity.
  # - target:
  #     kind: Deployment
  #   patch: |
  #     - op: add
  #       path: /spec/template/spec/containers/0/env/-
  #       value: {name: ROLEARN, value: "arn:aws:iam::111122223333:role/peerkeeper"}
