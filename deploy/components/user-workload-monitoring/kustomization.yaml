# Hands the metrics and alerts to user workload monitoring. On ROSA, the platform's Alertmanager
# drops the alerts of namespaces that Red Hat does not manage.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
patches:
  # User workload monitoring skips a namespace with this label.
  - target:
      kind: Namespace
    patch: |
      - op: remove
        path: /metadata/labels/openshift.io~1cluster-monitoring
  - target:
      kind: ServiceMonitor|ClusterRoleBinding|Role|RoleBinding
      name: openshift-bgp-cloud-connector-controller-manager-metrics-monitor|peerkeeper-metrics-reader|peerkeeper-target-discovery
    patch: |
      $patch: delete
      kind: ForThePlatformsPrometheus
      metadata:
        name: all
