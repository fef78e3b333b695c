# Prometheus alerts for Handoff. `handoff status` explains each of them, and says what mends it.
groups:
  - name: handoff-capture
    rules:
      - alert: HandoffCheckpointAging
        expr: handoff_checkpoint_age_seconds > 24 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The checkpoint of source {{ $labels.source }} is over a day old, and Salesforce keeps events for three.
      - alert: HandoffCheckpointNearsExpiry
        expr: handoff_checkpoint_age_seconds > 48 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Source {{ $labels.source }} has less than a day before Salesforce forgets events that it has not captured.
      # With no edge, nothing serves the checkpoint's age, but it ages all the same.
      - alert: HandoffNoEdgeForTwoDays
        expr: absent(handoff_edge_active == 1)
        for: 48h
        labels: {severity: critical}
        annotations:
          summary: Nothing has been captured for two days, and Salesforce keeps events for three.
      - alert: HandoffNoEdge
        expr: absent(handoff_edge_active == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No edge is active, or none can reach NATS, so nothing is captured.
      - alert: HandoffSourceSilent
        expr: handoff_source_silence_seconds > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Source {{ $labels.source }} has had neither an event nor a keepalive for ten minutes.
      - alert: HandoffIngestionLag
        expr: handoff_ingestion_lag_seconds > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Source {{ $labels.source }} is more than 15 minutes behind.
      - alert: HandoffApiAllocation
        expr: max(handoff_salesforce_api_used / handoff_salesforce_api_allowed) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The org has used over 90% of its daily API calls.
      - alert: HandoffDeliveryAllocation
        expr: max(handoff_salesforce_deliveries_used / handoff_salesforce_deliveries_allowed) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The org has used 80% of its daily event deliveries. Capture stops when all are used.

  - name: handoff-delivery
    rules:
      - alert: HandoffUnownedShards
        expr: handoff_unowned_shards > 0 and on () sum(handoff_backlog and on (route) handoff_route_running == 1) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Events wait while {{ $value }} shards have no worker.
      - alert: HandoffProcessingLag
        expr: handoff_processing_lag_seconds > 900 and on (route) handoff_route_running == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Route {{ $labels.route }} is more than 15 minutes behind.
      - alert: HandoffBreakerOpen
        expr: max by (route) (handoff_breaker_open) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Route {{ $labels.route }} has waited out an outage for ten minutes.
      - alert: HandoffCasesNeedAnOperator
        expr: sum by (route) (handoff_hospital_cases{state=~"PERMANENT_ERROR|MANUAL_REVIEW"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Route {{ $labels.route }} has {{ $value }} cases that hold their keys until somebody acts.
      - alert: HandoffMirrorDiffers
        expr: handoff_mirror_equal == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Mirror {{ $labels.route }} has not been equal to the org for half an hour.
      - alert: HandoffStuck
        expr: handoff_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Something has been stuck in the {{ $labels.role }} at {{ $labels.instance }} for ten minutes.
      - alert: HandoffProgramsDiffer
        expr: count(count by (version, config) (handoff_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The programs run with different versions or configurations.

  - name: handoff-storage
    rules:
      - alert: HandoffDataLost
        expr: handoff_losses > 0
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.owner }} has lost data, which `handoff losses list` names.
      - alert: HandoffJournalFilling
        expr: handoff_journal_undelivered_ratio > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Half of the journal holds events that some route has not taken.
      # Retention keeps it near 80% by itself, if it can.
      - alert: HandoffJournalFull
        expr: handoff_journal_fill_ratio > 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The journal is over 90% full. When it is full, capture waits.
      - alert: HandoffStoreFilling
        expr: handoff_store_fill_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.store }} store is over 80% full.
