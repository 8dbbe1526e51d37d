# Each alert has a case in alerts.test.yaml and a runbook in docs/metrics.md.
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
        - alert: PeerkeeperAllSessionsDown
          expr: |
            max by (namespace) (peerkeeper_sessions{state="down"}) > 0
            unless max by (namespace) (peerkeeper_sessions{state="up"}) > 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No BGP session is up.
            description: All {{ $value }} sessions are down, so no network of the cluster is being advertised.
            runbook_url: docs/metrics.md#peerkeeperallsessionsdown
        - alert: PeerkeeperSessionsDown
          expr: |
            max by (namespace) (peerkeeper_sessions{state="down"}) > 0
            and max by (namespace) (peerkeeper_sessions{state="up"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Some BGP sessions are down.
            description: "Sessions down: {{ $value }}. The condition BGPSessionsEstablished names them."
            runbook_url: docs/metrics.md#peerkeepersessionsdown
        - alert: PeerkeeperPeersMissing
          expr: sum by (namespace) (peerkeeper_peers{state=~"missing|failed"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Route server peers are missing or have failed.
            description: "Peers missing or failed: {{ $value }}. The configuration's status says why."
            runbook_url: docs/metrics.md#peerkeeperpeersmissing
        - alert: PeerkeeperResourceDegraded
          expr: max by (namespace, kind) (peerkeeper_resources{phase="Degraded"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A resource is Degraded.
            description: "Degraded resources of kind {{ $labels.kind }}: {{ $value }}. Run `peerkeeper status`."
            runbook_url: docs/metrics.md#peerkeeperresourcedegraded
        - alert: PeerkeeperNoLeader
          expr: absent(peerkeeper_leader == 1)
          for: 5m
          labels:
            severity: warning
            namespace: openshift-bgp-cloud-connector
          annotations:
            summary: No peerkeeper pod is known to lead.
            description: Sessions stay up, but new nodes get no peers, and the other alerts cannot fire.
            runbook_url: docs/metrics.md#peerkeepernoleader
        - alert: PeerkeeperListingStale
          expr: max by (namespace) (peerkeeper_listing_age_seconds) > 600
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: EC2 cannot be read.
            description: The last complete listing is {{ $value | humanizeDuration }} old. Peers are not being repaired.
            runbook_url: docs/metrics.md#peerkeeperlistingstale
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
            runbook_url: docs/metrics.md#peerkeeperawsthrottled
        - alert: PeerkeeperWatchFailing
          expr: max by (namespace) (peerkeeper_feeds_failing) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Some kinds of object cannot be read from the API server.
            description: "Watches that cannot list: {{ $value }}. Decisions that depend on them wait."
            runbook_url: docs/metrics.md#peerkeeperwatchfailing
        - alert: PeerkeeperErrors
          expr: sum by (namespace) (rate(peerkeeper_errors_total[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Something keeps failing.
            description: Errors have gone on for 15 minutes. The leader logs them at level ERROR.
            runbook_url: docs/metrics.md#peerkeepererrors
        # A fight over one object is held to a write in 5 s, which is 0.2 a second.
        - alert: PeerkeeperWriteFight
          expr: sum by (namespace, kind) (rate(peerkeeper_writes_total{outcome="ok"}[5m])) > 0.1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: Writes do not come to rest.
            description: "{{ $labels.kind }} objects have been rewritten for an hour. Something else may be undoing the writes."
            runbook_url: docs/metrics.md#peerkeeperwritefight
