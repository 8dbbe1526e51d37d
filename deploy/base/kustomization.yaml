# Not for applying by itself: an overlay adds the CRDs, the image and the source of credentials.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - reader.yaml
  - operator.yaml
  - ../monitoring
labels:
  - pairs:
      app.kubernetes.io/part-of: peerkeeper
