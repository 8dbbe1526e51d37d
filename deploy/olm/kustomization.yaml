# The input of packaging/src, which turns it into bundle/ and catalog/. It is not for applying.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - listing.yaml
components:
  - ../crds/v1beta1
  - ../components/bound-token
