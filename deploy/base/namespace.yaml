# bgp-cloud-connector's namespace. The Lease that both operators compete for lives here.
apiVersion: v1
kind: Namespace
metadata:
  name: openshift-bgp-cloud-connector
  annotations:
    # The history is kept here.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
  labels:
    openshift.io/cluster-monitoring: "true"
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/audit: restricted
    pod-security.kubernetes.io/warn: restricted
