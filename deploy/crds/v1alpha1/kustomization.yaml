# One generation of the API: its CRDs, and the flag that serves them.
# crds.yaml is the output of `peerkeeper crds --api v1alpha1`.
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
        value: --api=v1alpha1
