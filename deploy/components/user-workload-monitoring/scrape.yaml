# The user workload Prometheus refuses a monitor that names a file in its pod, so the token comes
# from a Secret and the CA from a ConfigMap. The account can read metrics, and nothing else.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
  labels:
    app.kubernetes.io/part-of: peerkeeper
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peerkeeper
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      authorization:
        credentials:
          name: peerkeeper-scraper-token
          key: token
      tlsConfig:
        ca:
          configMap:
            # OpenShift puts it in every namespace.
            name: openshift-service-ca.crt
            key: service-ca.crt
        serverName: peerkeeper-metrics.openshift-bgp-cloud-connector.svc
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: peerkeeper-scraper
  namespace: openshift-bgp-cloud-connector
  labels:
    app.kubernetes.io/part-of: peerkeeper
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: peerkeeper-scraper-token
  namespace: openshift-bgp-cloud-connector
  labels:
    app.kubernetes.io/part-of: peerkeeper
  annotations:
    kubernetes.io/service-account.name: peerkeeper-scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerkeeper-scraper
  labels:
    app.kubernetes.io/part-of: peerkeeper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerkeeper-metrics-reader
subjects:
  - kind: ServiceAccount
    name: peerkeeper-scraper
    namespace: openshift-bgp-cloud-connector
