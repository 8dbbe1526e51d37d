# Each alert has a case in alerts.test.yaml and a runbook in docs/metrics.md. Only lost traffic is critical.
# A standby reports zero for every state, so the rules add up or take the maximum over the pods.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: peerkeeper
  namespace: openshift-bgp-cloud-connector
spec:
  groups:
    - name: peerkeeper
      rules:
        # A route is lost only if it was there, so a first install pages nobody. The references to
        # ALERTS keep it firing after the first day, and while a change of leader leaves no series.
        - alert: PeerkeeperRouteLost
          expr: |
            max by (namespace, routing, prefix) (peerkeeper_route_installed) == 0
            and (
              max by (namespace, routing, prefix) (max_over_time(peerkeeper_route_installed[1d])) == 1
              or max by (namespace, routing, prefix) (max_over_time(ALERTS{alertname="PeerkeeperRouteLost", alertstate="firing"}[1h]))
            )
            or (
              max by (namespace, routing, prefix) (ALERTS{alertname="PeerkeeperRouteLost", alertstate="firing"})
              and max by (namespace, routing, prefix) (last_over_time(peerkeeper_route_installed[10m]))
              unless max by (namespace, routing, prefix) (peerkeeper_route_installed)
            )
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: The network of {{ $labels.routing }} is unreachable.
            description: "{{ $labels.prefix }} is no longer routed to the cluster. Run `peerkeeper status {{ $labels.routing }}`."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperroutelost
        - alert: PeerkeeperSessionsDown
          expr: max by (namespace) (peerkeeper_sessions{state="down"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Some BGP sessions are down.
            description: "Sessions down: {{ $value }}. peerkeeper_session_up and `peerkeeper status` name them."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeepersessionsdown
        - alert: PeerkeeperPeersMissing
          expr: sum by (namespace) (peerkeeper_peers{state=~"missing|failed"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Route server peers are missing or have failed.
            description: "Peers missing or failed: {{ $value }}. The configuration's status says why."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperpeersmissing
        - alert: PeerkeeperResourceDegraded
          expr: max by (namespace, kind) (peerkeeper_resources{phase="Degraded"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A resource is Degraded.
            description: "Degraded resources of kind {{ $labels.kind }}: {{ $value }}. Run `peerkeeper status`."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperresourcedegraded
        - alert: PeerkeeperResourcePending
          expr: max by (namespace, kind) (peerkeeper_resources{phase="Pending"}) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: A resource has been Pending for an hour.
            description: "Pending resources of kind {{ $labels.kind }}: {{ $value }}. `peerkeeper status` says what is missing."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperresourcepending
        - alert: PeerkeeperResourcePaused
          expr: max by (namespace, kind) (peerkeeper_resources_paused) > 0
          for: 2h
          labels:
            severity: warning
          annotations:
            summary: A resource has been paused for two hours.
            description: "Paused resources of kind {{ $labels.kind }}: {{ $value }}. Nothing is repaired for them."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperresourcepaused
        - alert: PeerkeeperDeletionWaiting
          expr: max by (namespace, kind) (peerkeeper_resources_deleting) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A resource was deleted, and its deletion is waiting.
            description: "Resources of kind {{ $labels.kind }} that wait: {{ $value }}. `peerkeeper status` says how to cancel."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperdeletionwaiting
        - alert: PeerkeeperNoLeader
          expr: absent(peerkeeper_leader == 1)
          for: 5m
          labels:
            severity: warning
            namespace: openshift-bgp-cloud-connector
          annotations:
            summary: No peerkeeper pod is known to lead.
            description: Sessions stay up, but new nodes get no peers, and the other alerts cannot fire.
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeepernoleader
        - alert: PeerkeeperListingStale
          expr: max by (namespace) (peerkeeper_listing_age_seconds) > 600
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The cloud cannot be read.
            description: The peers were last read {{ $value | humanizeDuration }} ago. Peers are not being repaired.
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperlistingstale
        - alert: PeerkeeperAWSThrottled
          expr: |
            sum by (namespace) (rate(peerkeeper_aws_calls_total{code="RequestLimitExceeded"}[10m]))
            / sum by (namespace) (rate(peerkeeper_aws_calls_total[10m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: EC2 is throttling peerkeeper.
            description: EC2 throttles {{ $value | humanizePercentage }} of the calls, which slows repairs.
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperawsthrottled
        - alert: PeerkeeperCloudThrottled
          expr: |
            sum by (namespace, platform) (rate(peerkeeper_cloud_calls_total{code=~"(?i).*(throttled|toomanyrequests|rate_?(limit)?_?exceeded|resource_exhausted|http429)"}[10m]))
            / sum by (namespace, platform) (rate(peerkeeper_cloud_calls_total[10m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Azure or GCP is throttling peerkeeper.
            description: "{{ $labels.platform }} throttles {{ $value | humanizePercentage }} of the calls, which slows repairs."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeepercloudthrottled
        - alert: PeerkeeperWatchFailing
          expr: max by (namespace) (peerkeeper_feeds_failing) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Some kinds of object cannot be read from the API server.
            description: "Watches that cannot list: {{ $value }}. Decisions that depend on them wait."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperwatchfailing
        - alert: PeerkeeperErrors
          expr: sum by (namespace) (rate(peerkeeper_errors_total[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Something keeps failing.
            description: Errors have gone on for 15 minutes. The leader logs them at level ERROR.
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeepererrors
        # A fight over one object is held to a write in 5 s, which is 0.2 a second.
        - alert: PeerkeeperWriteFight
          expr: sum by (namespace, kind) (rate(peerkeeper_writes_total{outcome="ok"}[5m])) > 0.1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: Objects are being rewritten over and over.
            description: "{{ $labels.kind }} objects have been rewritten for an hour. Something else may be undoing the writes."
            runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperwritefight
