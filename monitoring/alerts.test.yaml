# For `promtool test rules`. Each case lists all that is firing, so it also shows what stays quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a quiet source, a paused route and workers scaled to zero are no cause for alarm
    interval: 1m
    input_series:
      - {series: 'handoff_edge_active{instance="a"}', values: 1x60}
      - {series: 'handoff_edge_active{instance="b"}', values: 0x60}
      - {series: 'handoff_checkpoint_age_seconds{source="accounts"}', values: 270x60}
      - {series: 'handoff_source_silence_seconds{source="accounts"}', values: 270x60}
      - {series: 'handoff_ingestion_lag_seconds{source="accounts"}', values: 0x60}
      - {series: handoff_unowned_shards, values: 32x60}
      - {series: 'handoff_route_running{route="erp"}', values: 0x60}
      - {series: 'handoff_backlog{route="erp",shard="0"}', values: 50x60}
      - {series: 'handoff_processing_lag_seconds{route="erp"}', values: 0+60x60}
      - {series: 'handoff_hospital_cases{route="erp",state="PENDING"}', values: 4x60}
      - {series: handoff_journal_fill_ratio, values: 0.81x60}
      - {series: 'handoff_info{instance="a",version="1",config="x"}', values: 1x60}
      - {series: 'handoff_info{instance="b",version="1",config="x"}', values: 1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: a source that falls silent is reported in minutes, and ever more loudly
    interval: 1m
    input_series:
      - {series: handoff_edge_active, values: 1x3000}
      - {series: 'handoff_checkpoint_age_seconds{source="accounts"}', values: 0+60x3000}
      - {series: 'handoff_source_silence_seconds{source="accounts"}', values: 0+60x3000}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [&silent {labels: '{alertname="HandoffSourceSilent"}', value: 1}]
      - expr: *firing
        eval_time: 47h
        exp_samples: [*silent, {labels: '{alertname="HandoffCheckpointAging"}', value: 1}]
    alert_rule_test:
      - alertname: HandoffCheckpointNearsExpiry
        eval_time: 49h
        exp_alerts:
          - exp_labels: {severity: critical, source: accounts}
            exp_annotations:
              summary: Source accounts has less than a day before Salesforce forgets events that it has not captured.

  - name: the 72 hours run out unmeasured when only a standby is left
    interval: 1m
    input_series:
      - {series: handoff_edge_active, values: 1x9 0x3000}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: [&no-edge {labels: '{alertname="HandoffNoEdge"}', value: 1}]}
      - expr: *firing
        eval_time: 49h
        exp_samples: [*no-edge, {labels: '{alertname="HandoffNoEdgeForTwoDays"}', value: 1}]

  - name: everything else at once
    interval: 1m
    input_series:
      - {series: handoff_edge_active, values: 1x40}
      - {series: 'handoff_ingestion_lag_seconds{source="accounts"}', values: 1000x40}
      - {series: 'handoff_salesforce_api_used{role="edge"}', values: 95x40}
      - {series: 'handoff_salesforce_api_allowed{role="edge"}', values: 100x40}
      - {series: 'handoff_salesforce_deliveries_used{role="edge"}', values: 85x40}
      - {series: 'handoff_salesforce_deliveries_allowed{role="edge"}', values: 100x40}
      - {series: handoff_unowned_shards, values: 8x40}
      - {series: 'handoff_route_running{route="erp"}', values: 1x40}
      - {series: 'handoff_backlog{route="erp",shard="3"}', values: 50x40}
      - {series: 'handoff_processing_lag_seconds{route="erp"}', values: 0+60x40}
      - {series: 'handoff_breaker_open{route="erp",instance="a"}', values: 1x40}
      - {series: 'handoff_breaker_open{route="erp",instance="b"}', values: 1x40}
      - {series: 'handoff_hospital_cases{route="erp",state="MANUAL_REVIEW"}', values: 2x40}
      - {series: 'handoff_mirror_equal{route="db"}', values: 0x40}
      - {series: 'handoff_problems{role="worker"}', values: 1x40}
      - {series: 'handoff_info{version="1",config="x"}', values: 1x40}
      - {series: 'handoff_info{version="1",config="y"}', values: 1x40}
      - {series: 'handoff_losses{kind="source",owner="jobs"}', values: 1x40}
      - {series: handoff_journal_undelivered_ratio, values: 0.6x40}
      - {series: handoff_journal_fill_ratio, values: 0.95x40}
      - {series: 'handoff_store_fill_ratio{store="hospital"}', values: 0.85x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="HandoffIngestionLag"}', value: 1}
          - {labels: '{alertname="HandoffApiAllocation"}', value: 1}
          - {labels: '{alertname="HandoffDeliveryAllocation"}', value: 1}
          - {labels: '{alertname="HandoffUnownedShards"}', value: 1}
          - {labels: '{alertname="HandoffProcessingLag"}', value: 1}
          - {labels: '{alertname="HandoffBreakerOpen"}', value: 1}
          - {labels: '{alertname="HandoffCasesNeedAnOperator"}', value: 1}
          - {labels: '{alertname="HandoffMirrorDiffers"}', value: 1}
          - {labels: '{alertname="HandoffStuck"}', value: 1}
          - {labels: '{alertname="HandoffProgramsDiffer"}', value: 1}
          - {labels: '{alertname="HandoffDataLost"}', value: 1}
          - {labels: '{alertname="HandoffJournalFilling"}', value: 1}
          - {labels: '{alertname="HandoffJournalFull"}', value: 1}
          - {labels: '{alertname="HandoffStoreFilling"}', value: 1}
