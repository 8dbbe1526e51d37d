# Peers each router node with the route server's endpoints in its zone.
apiVersion: networking.openshift.io/v1alpha1
kind: CUDNBgpConfig
metadata:
  name: cluster
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
spec:
  routerNodeSelector:
    bgp_router: "true"
  bgp:
    localASN: 65001 # must differ from the route server's
    livenessDetection: bfd
  aws:
    region: us-east-1
    routeServerIDs: [rs-0123456789abcdef0]
