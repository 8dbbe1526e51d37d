# Seats the router nodes in spokes, and peers each with both interfaces of a Cloud Router.
apiVersion: networking.openshift.io/v1beta1
kind: BGPCloudConfiguration
metadata:
  name: cluster
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
spec:
  platform: GCP
  routerNodeSelector:
    bgp_router: "true"
  bgp:
    localASN: 65001 # must differ from the router's
  gcp:
    project: my-project
    region: us-east1
    cloudRouterName: cloud-router
    ncc:
      hubName: hub
      spokePrefix: my-cluster
    enableNestedVirtualization: false # true restarts each router node that lacks it, once cordoned
