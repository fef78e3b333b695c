# One NATS server. Capture and delivery wait while it restarts, and its volume is the only copy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
replicas:
  - {name: nats, count: 1}
configMapGenerator:
  - name: handoff-env
    behavior: merge
    literals:
      - NATS_URL=nats://nats-0.nats:4222
      - NATS_REPLICAS=1
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: nats
      spec:
        template:
          spec:
            containers:
              - name: nats
                args: [--config=/etc/nats/single.conf]
                env:
                  - {name: NATS_ROUTES, $patch: delete}
