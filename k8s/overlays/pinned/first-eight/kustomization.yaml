# Copy this folder for each set of shards, and change the suffix, the label and the argument.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: handoff
resources: [../../../base/worker]
nameSuffix: -0-7
labels:
  - pairs: {app.kubernetes.io/component: worker-0-7}
    includeSelectors: true
replicas:
  - {name: handoff-worker, count: 1}
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --shards=0-7}
