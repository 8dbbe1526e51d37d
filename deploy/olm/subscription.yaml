# For a cluster without bgp-cloud-connector. With it, edit its Subscription's source instead.
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
spec:
  targetNamespaces: [openshift-bgp-cloud-connector]
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: bgp-cloud-connector
  namespace: openshift-bgp-cloud-connector
spec:
  name: bgp-cloud-connector
  channel: stable
  source: peerkeeper
  sourceNamespace: openshift-marketplace
  # On a cluster that uses STS, uncomment this and set the role.
  # config:
  #   env:
  #     - {name: ROLEARN, value: "arn:aws:iam::111122223333:role/peerkeeper"}
