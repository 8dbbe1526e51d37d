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

  - name: losing every session is critical, and ends when one returns
    interval: 1m
    input_series:
      - {series: 'peerkeeper_leader{pod="a"}', values: 1x90}
      - {series: 'peerkeeper_sessions{pod="a", state="up"}', values: 0x20 1x5}
      - {series: 'peerkeeper_sessions{pod="a", state="down"}', values: 6x20 5x5}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples: [{labels: '{alertname="PeerkeeperAllSessionsDown", severity="critical"}', value: 1}]
      - {eval_time: 22m, expr: *firing, exp_samples: []}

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

  - name: a Degraded resource alerts, and a Pending one does not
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
