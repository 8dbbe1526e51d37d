# Advertises a ClusterUserDefinedNetwork of your own, once it has opted in. See docs/vms.md.
apiVersion: networking.openshift.io/v1beta1
kind: BGPRouting
metadata:
  name: vm-network
spec:
  networkRef:
    kind: ClusterUserDefinedNetwork
    name: vm-network
