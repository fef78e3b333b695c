# Shards 0-7 get a worker of their own. The others share the rest, and take those too while it is away.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: handoff
resources: [../../base, first-eight]
