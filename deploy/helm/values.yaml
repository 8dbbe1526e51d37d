# v1beta1 (BGPCloudConfiguration, BGPRouting) or v1alpha1 (CUDNBgpConfig, CUDNBgpRouting).
# It selects the CRDs and --api. Azure and GCP need v1beta1.
api: v1beta1

image:
  # Where you pushed the image. A release's chart has it filled in.
  repository: ""
  # Empty for the chart's appVersion.
  tag: ""
  # Used when there is no tag.
  digest: ""
imagePullSecrets: []

credentials:
  # credentials-request: from OpenShift's cloud credential operator.
  # irsa: from an IAM role, by way of the pod identity webhook.
  # no-cloud: none, for routers of your own.
  source: credentials-request
  # The IAM role, on a cluster that uses STS, and with irsa.
  roleARN: ""

# Which Prometheus gets the metrics and alerts: platform, user-workload (for ROSA) or none.
monitoring: platform
# Where your copy of docs/ is served. The alerts' runbook_url points there.
manualURL: ""
# Leaves the ClusterRoleBindings on uninstall. ROSA refuses their deletion.
keepClusterRoleBindings: false

replicas: 2
resources:
  requests:
    cpu: 10m
    memory: 32Mi
    ephemeral-storage: 128Mi
  limits:
    memory: 64Mi
# More variables, for example {HTTPS_PROXY: "http://proxy:3128"}. One replaces the container's own
# variable of that name, or the flag that it stands for.
env: {}
# More flags, for example [--log-level=debug]. They come last, and so win.
extraArgs: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
