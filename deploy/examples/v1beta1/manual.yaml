# In place of aws.yaml: peers with routers that you run, and calls no cloud.
apiVersion: networking.openshift.io/v1beta1
kind: BGPCloudConfiguration
metadata:
  name: cluster
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
spec:
  platform: Manual
  routerNodeSelector:
    bgp_router: "true"
  bgp:
    localASN: 65001
    peerGroups:
      - nodeSelector:
          topology.kubernetes.io/zone: rack-a
        neighbors:
          - address: 192.0.2.1
            remoteASN: 64512
      - nodeSelector:
          topology.kubernetes.io/zone: rack-b
        neighbors:
          - address: 198.51.100.1
            remoteASN: 64512
