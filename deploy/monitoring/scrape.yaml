# For OpenShift's platform Prometheus. It has the name of bgp-cloud-connector's monitor in order to
# replace it: that one would find these pods too, and reject their certificate.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: openshift-bgp-cloud-connector-controller-manager-metrics-monitor
  namespace: openshift-bgp-cloud-connector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peerkeeper
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      # Both files are in the Prometheus pod.
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        caFile: /etc/prometheus/configmaps/serving-certs-ca-bundle/service-ca.crt
        serverName: peerkeeper-metrics.openshift-bgp-cloud-connector.svc
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerkeeper-metrics-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerkeeper-metrics-reader
subjects:
  - kind: ServiceAccount
    name: prometheus-k8s
    namespace: openshift-monitoring
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerkeeper-target-discovery
  namespace: openshift-bgp-cloud-connector
rules:
  - apiGroups: [""]
    resources: [endpoints, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerkeeper-target-discovery
  namespace: openshift-bgp-cloud-connector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerkeeper-target-discovery
subjects:
  - kind: ServiceAccount
    name: prometheus-k8s
    namespace: openshift-monitoring
