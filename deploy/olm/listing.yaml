# The parts of the ClusterServiceVersion that do not come from the kustomize files.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: peerkeeper
  labels:
    operatorframework.io/arch.amd64: supported
    operatorframework.io/arch.arm64: supported
    operatorframework.io/os.linux: supported
  annotations:
    capabilities: Basic Install
    categories: Networking
    description: Makes pod and VM networks routable from AWS, Azure or GCP over BGP
    features.operators.openshift.io/cnf: "false"
    features.operators.openshift.io/cni: "false"
    features.operators.openshift.io/csi: "false"
    features.operators.openshift.io/fips-compliant: "false"
    features.operators.openshift.io/proxy-aware: "true"
    features.operators.openshift.io/tls-profiles: "true"
    features.operators.openshift.io/token-auth-aws: "true"
    features.operators.openshift.io/token-auth-azure: "true"
    features.operators.openshift.io/token-auth-gcp: "true"
    operatorframework.io/cluster-monitoring: "true"
    operatorframework.io/suggested-namespace: openshift-bgp-cloud-connector
spec:
  displayName: peerkeeper
  description: |
    peerkeeper makes an OpenShift cluster's pod and VM networks routable from AWS, Azure or GCP over BGP.
    It keeps FRR, the cloud router's peers and the networks in sync as nodes come and go.

    It handles the resources of bgp-cloud-connector, and can replace that operator on a live cluster.
    Install it in the namespace `openshift-bgp-cloud-connector`, which its monitor names.

    It has been tested against a real API server and simulators, and not on OpenShift or a real cloud.
  provider:
    name: peerkeeper
  maturity: alpha
  minKubeVersion: 1.34.0
  keywords: [bgp, frr, ovn-kubernetes, kubevirt]
  # The same as bgp-cloud-connector's, so that its OperatorGroup still fits.
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
    - {type: AllNamespaces, supported: false}
  # bgp-cloud-connector's releases of v1beta1. They are named, and not given as a range of versions,
  # because that range would hold peerkeeper's own versions too.
  replaces: bgp-cloud-connector.v1.1.1
  skips:
    - bgp-cloud-connector.v0.1.0
    - bgp-cloud-connector.v1.0.0
    - bgp-cloud-connector.v1.1.0
