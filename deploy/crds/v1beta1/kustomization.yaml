# One API version: its CRDs, and the flag that selects them.
# crds.yaml is the output of `peerkeeper crds --api v1beta1`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crds.yaml
patches:
  - target:
      kind: Deployment
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --api=v1beta1
  # Deleting a CRD deletes every resource of its kind.
  - target:
      kind: CustomResourceDefinition
    patch: |
      kind: CustomResourceDefinition
      metadata:
        name: all
        annotations:
          argocd.argoproj.io/sync-options: Prune=false,Delete=false
