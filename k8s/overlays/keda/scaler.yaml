apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: handoff-worker
spec:
  scaleTargetRef: {name: handoff-worker}
  # Never none: retries of parked events need a worker, and are in no backlog.
  minReplicaCount: 2
  # journal.shards. Further workers would own nothing.
  maxReplicaCount: 32
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Every change moves shards between workers, so let a burst pass first.
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # A worker for every 1,000 events that wait, but at most one for each shard, which only one can own.
        # Two edges may both report for a moment after a failover, hence the max.
        query: >-
          sum(clamp_max(sum by (shard) (max by (route, shard) (handoff_backlog{namespace="handoff"})), 1000))
        threshold: "1000"
        # With no active edge the backlog is unknown, not zero, and the workers stay as they are.
        ignoreNullValues: "false"
