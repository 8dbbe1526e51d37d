# The account has bgp-cloud-connector's name, which IAM trust policies spell out.
# The roles have their own names, so that installing them takes no right from that operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: openshift-bgp-cloud-connector-controller-manager
  namespace: openshift-bgp-cloud-connector
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerkeeper
rules:
  # Both API versions, so that --api can change without a change of rights.
  - apiGroups: [networking.openshift.io]
    resources: [cudnbgpconfigs, cudnbgproutings, bgpcloudconfigurations, bgproutings]
    verbs: [get, list, watch, patch]
  - apiGroups: [networking.openshift.io]
    resources:
      - cudnbgpconfigs/status
      - cudnbgproutings/status
      - bgpcloudconfigurations/status
      - bgproutings/status
    verbs: [patch]
  # Pods: those of frr-k8s, and those of our networks, whose nodes have to forward.
  - apiGroups: [""]
    resources: [nodes, namespaces, pods]
    verbs: [list, watch]
  # Used only while a routing asks for host routes.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [list, watch]
  # Used only on GCP, which deletes no instance while a peer names it.
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [list, watch]
  # To tell the deletion of a resource from the deletion of its CRD, which must leave all in place.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - cudnbgpconfigs.networking.openshift.io
      - cudnbgproutings.networking.openshift.io
      - bgpcloudconfigurations.networking.openshift.io
      - bgproutings.networking.openshift.io
    verbs: [get]
  # To stand by while a process in another namespace is in charge.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [5914cf41.openshift.io]
    verbs: [list, watch]
  - apiGroups: [operator.openshift.io]
    resources: [networks]
    resourceNames: [cluster]
    verbs: [get, list, watch, patch]
  # The APIServer has the TLS profile for /metrics.
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, apiservers]
    resourceNames: [cluster]
    verbs: [list, watch]
  - apiGroups: [k8s.ovn.org]
    resources: [clusteruserdefinednetworks, routeadvertisements]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [frrk8s.metallb.io]
    resources: [frrnodestates]
    verbs: [list, watch]
  # The next two are used in openshift-frr-k8s only. A Role cannot be put there beforehand:
  # the namespace appears after the operator has enabled FRR.
  - apiGroups: [frrk8s.metallb.io]
    resources: [bgpsessionstates]
    verbs: [list, watch]
  - apiGroups: [frrk8s.metallb.io]
    resources: [frrconfigurations]
    verbs: [get, list, watch, create, patch, delete]
  # To check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerkeeper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerkeeper
subjects:
  - kind: ServiceAccount
    name: openshift-bgp-cloud-connector-controller-manager
    namespace: openshift-bgp-cloud-connector
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [5914cf41.openshift.io]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - bgp-cloud-connector-aws-credentials
      - bgp-cloud-connector-azure-credentials
      - bgp-cloud-connector-gcp-credentials
    verbs: [get]
  # The history, which outlives the pods.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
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
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerkeeper
subjects:
  - kind: ServiceAccount
    name: openshift-bgp-cloud-connector-controller-manager
    namespace: openshift-bgp-cloud-connector
---
# Events about cluster-scoped objects belong in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerkeeper-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerkeeper-events
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerkeeper-events
subjects:
  - kind: ServiceAccount
    name: openshift-bgp-cloud-connector-controller-manager
    namespace: openshift-bgp-cloud-connector
---
# Used only when the pod has no cloud credentials of its own. Only the credentials-request overlay keeps it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerkeeper-credentials
  namespace: openshift-cloud-credential-operator
rules:
  - apiGroups: [cloudcredential.openshift.io]
    resources: [credentialsrequests]
    verbs: [create]
  # OpenShift lets only those who may delete an object change its owner references.
  - apiGroups: [cloudcredential.openshift.io]
    resources: [credentialsrequests]
    resourceNames: [bgp-cloud-connector-aws, bgp-cloud-connector-azure, bgp-cloud-connector-gcp]
    verbs: [get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerkeeper-credentials
  namespace: openshift-cloud-credential-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerkeeper-credentials
subjects:
  - kind: ServiceAccount
    name: openshift-bgp-cloud-connector-controller-manager
    namespace: openshift-bgp-cloud-connector
