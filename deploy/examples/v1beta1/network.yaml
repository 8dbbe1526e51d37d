# One advertised network, and a namespace on it.
apiVersion: v1
kind: Namespace
metadata:
  name: prod
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
  labels:
    # OpenShift accepts this label only when the namespace is created.
    k8s.ovn.org/primary-user-defined-network: ""
    cluster-udn: prod
---
apiVersion: networking.openshift.io/v1beta1
kind: BGPRouting
metadata:
  name: prod
  annotations:
    argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
spec:
  network:
    name: prod
    subnets: [10.100.0.0/16]
