# A drain takes one pod of each kind at a time. Edges and workers that are not ready, as when NATS is away, may go.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: handoff-edge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: edge}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: handoff-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: worker}
