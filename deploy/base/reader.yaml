# Enough for status, plan, doctor, drained, trace and history. It is bound to nobody:
#   kubectl create clusterrolebinding on-call --clusterrole peerkeeper-reader --group GROUP
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerkeeper-reader
rules:
  - apiGroups: [networking.openshift.io]
    resources: [cudnbgpconfigs, cudnbgproutings, bgpcloudconfigurations, bgproutings]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, namespaces, pods]
    verbs: [get, list, watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, watch]
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch]
  - apiGroups: [operator.openshift.io]
    resources: [networks]
    resourceNames: [cluster]
    verbs: [get, list, watch]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    resourceNames: [cluster]
    verbs: [get, list, watch]
  - apiGroups: [k8s.ovn.org]
    resources: [clusteruserdefinednetworks, routeadvertisements]
    verbs: [get, list, watch]
  - apiGroups: [frrk8s.metallb.io]
    resources: [frrconfigurations, frrnodestates, bgpsessionstates]
    verbs: [get, list, watch]
  - apiGroups: [cloudcredential.openshift.io]
    resources: [credentialsrequests]
    resourceNames: [bgp-cloud-connector-aws, bgp-cloud-connector-azure, bgp-cloud-connector-gcp]
    verbs: [get, list, watch]
  # To tell whether an operator is at work.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [5914cf41.openshift.io]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - peerkeeper-history-0
      - peerkeeper-history-1
      - peerkeeper-history-2
      - peerkeeper-history-3
      - peerkeeper-history-4
      - peerkeeper-history-5
      - peerkeeper-history-6
      - peerkeeper-history-7
      - peerkeeper-history-8
      - peerkeeper-history-9
      - peerkeeper-history-10
      - peerkeeper-history-11
      - peerkeeper-history-12
      - peerkeeper-history-13
      - peerkeeper-history-14
      - peerkeeper-history-15
    verbs: [get]
