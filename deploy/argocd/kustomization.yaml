# Adds the health checks to argocd-cm. List it under `components` where you install Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.networking.openshift.io_BGPCloudConfiguration=health.lua
      - resource.customizations.health.networking.openshift.io_BGPRouting=health.lua
      - resource.customizations.health.networking.openshift.io_CUDNBgpConfig=health.lua
      - resource.customizations.health.networking.openshift.io_CUDNBgpRouting=health.lua
