# In place of aws.yaml: peers with routers that you run, and calls no cloud.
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
    localASN: 65001
    availabilityZones:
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
