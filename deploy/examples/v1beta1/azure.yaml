# Peers each router node with both addresses of an Azure Route Server.
apiVersion: networking.openshift.io/v1beta1
kind: BGPCloudConfiguration
metadata:
  name: cluster
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
spec:
  platform: Azure
  routerNodeSelector:
    bgp_router: "true"
  bgp:
    localASN: 65001 # 16 bits, and none that Azure reserves
  azure:
    subscriptionID: 00000000-0000-0000-0000-000000000000
    resourceGroup: network
    routeServerName: route-server
