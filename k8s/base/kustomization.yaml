# Three NATS servers, an edge and its standby, two workers, the console, and a pod for operators' commands.
# The Secrets are yours to make: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: handoff
resources:
  - namespace.yaml
  - ../../nats
  - nats.yaml
  - edge.yaml
  - worker
  - operator.yaml
  - console.yaml
  - budgets.yaml
configMapGenerator:
  - name: handoff
    files: [handoff.yaml]
  - name: handoff-env
    literals:
      - NATS_URL=nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222
      - NATS_REPLICAS=3
      - HANDOFF_LOG_FORMAT=json
