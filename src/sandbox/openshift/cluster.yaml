# What the installer leaves behind.
apiVersion: operator.openshift.io/v1
kind: Network
metadata:
  name: cluster
spec:
  clusterNetwork:
    - {cidr: 10.128.0.0/14, hostPrefix: 23}
  serviceNetwork: [172.30.0.0/16]
  defaultNetwork:
    type: OVNKubernetes
    ovnKubernetesConfig: {mtu: 8901}
---
apiVersion: config.openshift.io/v1
kind: Infrastructure
metadata:
  name: cluster
status:
  infrastructureName: sandbox-4k7qz
---
apiVersion: v1
kind: Namespace
metadata:
  name: openshift-cloud-credential-operator
