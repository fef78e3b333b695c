# Workers follow the backlog. It needs KEDA, and a Prometheus that scrapes the edges.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: handoff
resources: [../../base, scaler.yaml]
patches:
  # Otherwise every apply would undo the scaling.
  - target: {kind: Deployment, name: handoff-worker}
    patch: |
      - {op: remove, path: /spec/replicas}
