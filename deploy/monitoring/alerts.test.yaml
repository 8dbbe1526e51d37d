# Cases for `promtool test rules`; `.ci/run alerts` runs them.
# Each check lists every alert that fires at that time, so it also shows that no other does.
rule_files: [rules.yaml] # the spec of alerts.yaml
evaluation_interval: 1m
tests:
  - name: a healthy leader, its standby and lost races raise nothing
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_leader{pod="b"}', values: 0x90}
      - {series: 'peerkeeper_sessions{pod="a", state="up"}', values: 6x90}
      - {series: 'peerkeeper_sessions{pod="a", state="down"}', values: 0x90}
      - {series: 'peerkeeper_sessions{pod="b", state="up"}', values: 0x90}
      - {series: 'peerkeeper_sessions{pod="b", state="down"}', values: 0x90}
      - {series: 'peerkeeper_peers{state="available"}', values: 6x90}
      - {series: 'peerkeeper_peers{state="missing"}', values: 0x90}
      - {series: 'peerkeeper_resources{kind="config", phase="Ready"}', values: 1x90}
      - {series: 'peerkeeper_listing_age_seconds', values: 59x90}
      - {series: 'peerkeeper_aws_calls_total{code="OK"}', values: 0+5x90}
      - {series: 'peerkeeper_errors_total', values: 3x90}
      - {series: 'peerkeeper_writes_total{outcome="conflict"}', values: 0+30x90}
    promql_expr_test:
      - eval_time: 80m
        expr: &firing 'count by (alertname, severity, kind) (ALERTS{alertstate="firing"})'
        exp_samples: []

  - name: a lost route is critical and names the network, across a change of leader, until it is back
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_route_installed{pod="a", routing="prod", prefix="10.100.0.0/16"}', values: 1x9 stale}
      - {series: 'peerkeeper_route_installed{pod="b", routing="prod", prefix="10.100.0.0/16"}', values: _x10 0x9 1x5}
      - {series: 'peerkeeper_route_installed{pod="b", routing="pay", prefix="10.101.0.0/16"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 11m, expr: *firing, exp_samples: []}
      - {eval_time: 21m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 12m
        alertname: PeerkeeperRouteLost
        exp_alerts:
          - exp_labels: {severity: critical, routing: prod, prefix: 10.100.0.0/16}
            exp_annotations:
              summary: The network of prod is unreachable.
              description: 10.100.0.0/16 is no longer routed to the cluster. Run `peerkeeper status prod`.
              runbook_url: https://peerkeeper.io/docs/metrics.md#peerkeeperroutelost

  - name: the page lasts through a gap in the series, and ends some time after its routing is deleted
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_route_installed{routing="prod", prefix="10.100.0.0/16"}', values: 1x4 0x4 stale _x3 0x5 stale}
    promql_expr_test:
      - eval_time: 13m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperRouteLost", severity="critical"}', value: 1}]
      - {eval_time: 32m, expr: *firing, exp_samples: []}

  - name: a route that has been lost for over a day still pages
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x1600}
      - {series: 'peerkeeper_route_installed{routing="prod", prefix="10.100.0.0/16"}', values: 1x5 0x1600}
    promql_expr_test:
      - eval_time: 26h
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperRouteLost", severity="critical"}', value: 1}]

  - name: a slow first install, a rollout and a deleted routing page nobody
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_route_installed{routing="new", prefix="10.1.0.0/16"}', values: 0x30 1x59}
      - {series: 'peerkeeper_route_installed{routing="old", prefix="10.2.0.0/16"}', values: 1x49 stale}
      - {series: 'peerkeeper_sessions{state="up"}', values: 0x30 6x9 4x30 6x20}
      - {series: 'peerkeeper_sessions{state="down"}', values: 6x30 0x9 2x30 0x20}
    promql_expr_test:
      - {eval_time: 90m, expr: 'max_over_time(ALERTS{severity="critical"}[2h])', exp_samples: []}

  - name: a long Pending, a forgotten pause and a waiting deletion each warn in their time
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x130}
      - {series: 'peerkeeper_resources_deleting{kind="config"}', values: 1x20 0x110}
      - {series: 'peerkeeper_resources{kind="routing", phase="Pending"}', values: 1x70 0x60}
      - {series: 'peerkeeper_resources_paused{kind="config"}', values: 1x130}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperDeletionWaiting", severity="warning", kind="config"}', value: 1}]
      - {eval_time: 59m, expr: *firing, exp_samples: []}
      - eval_time: 61m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperResourcePending", severity="warning", kind="routing"}', value: 1}]
      - {eval_time: 119m, expr: *firing, exp_samples: []}
      - eval_time: 121m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperResourcePaused", severity="warning", kind="config"}', value: 1}]

  - name: one session down is a warning, whatever the standby reports
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_sessions{pod="a", state="up"}', values: 5x20}
      - {series: 'peerkeeper_sessions{pod="a", state="down"}', values: 1x20}
      - {series: 'peerkeeper_sessions{pod="b", state="up"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperSessionsDown", severity="warning"}', value: 1}]

  - name: a peer that fails and is replaced over and over counts as missing throughout
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_peers{state="missing"}', values: 1x5 0x5 1x8}
      - {series: 'peerkeeper_peers{state="failed"}', values: 0x5 1x5 0x8}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperPeersMissing", severity="warning"}', value: 1}]

  - name: a Degraded resource alerts sooner than a Pending one
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_resources{kind="routing", phase="Degraded"}', values: 2x20}
      - {series: 'peerkeeper_resources{kind="config", phase="Pending"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperResourceDegraded", severity="warning", kind="routing"}', value: 1}]

  - name: a handover passes, and two standbys do not
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x4 0x30}
      - {series: 'peerkeeper_leader{pod="b"}', values: 0x6 1x8 0x20}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperNoLeader", severity="warning"}', value: 1}]

  - name: no metrics at all means no leader
    interval: 1m
    input_series:
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperNoLeader", severity="warning"}', value: 1}]

  - name: a listing that only ages is stale
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_listing_age_seconds', values: 0+60x20 5}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 17m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperListingStale", severity="warning"}', value: 1}]
      - {eval_time: 21m, expr: *firing, exp_samples: []}

  - name: a twentieth of the calls throttled passes, and a half does not
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_aws_calls_total{code="OK"}', values: 0+19x60}
      - {series: 'peerkeeper_aws_calls_total{code="RequestLimitExceeded"}', values: 0+1x30 49+19x29}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - eval_time: 55m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperAWSThrottled", severity="warning"}', value: 1}]

  - name: Azure and GCP each have codes of their own for throttling, and a denial is none of them
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_cloud_calls_total{platform="Azure", code="AuthorizationFailed"}', values: 0+19x60}
      - {series: 'peerkeeper_cloud_calls_total{platform="Azure", code="SubscriptionRequestsThrottled"}', values: 0+1x30 49+19x29}
      - {series: 'peerkeeper_cloud_calls_total{platform="GCP", code="OK"}', values: 0+19x60}
      - {series: 'peerkeeper_cloud_calls_total{platform="GCP", code="rateLimitExceeded"}', values: 0+1x30 49+19x29}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - eval_time: 55m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperCloudThrottled", severity="warning"}', value: 2}]

  - name: a watch may fail for as long as an API server takes to restart
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_feeds_failing', values: 9x4 0x4 1x20}
    promql_expr_test:
      - {eval_time: 16m, expr: *firing, exp_samples: []}
      - eval_time: 26m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperWatchFailing", severity="warning"}', value: 1}]

  - name: a burst of errors passes, and a steady trickle does not
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_errors_total', values: 0 50x29 51+1x30}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - {eval_time: 17m, expr: *firing, exp_samples: []}
      - eval_time: 50m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperErrors", severity="warning"}', value: 1}]

  - name: a cold start passes, and an hour of repairs does not
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_writes_total{kind="ClusterUserDefinedNetwork", outcome="ok"}', values: 0 500x90}
      - {series: 'peerkeeper_writes_total{kind="FRRConfiguration", outcome="ok"}', values: 0+12x90}
    promql_expr_test:
      - {eval_time: 55m, expr: *firing, exp_samples: []}
      - eval_time: 70m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperWriteFight", severity="warning", kind="FRRConfiguration"}', value: 1}]
