apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
  ports:
    - {name: client, port: 4222}
    - {name: cluster, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  replicas: 3
  serviceName: nats
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      # Two servers on one node would be lost together, and the quorum with them.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
      containers:
        - name: nats
          image: nats:2.15.1-alpine
          command: [nats-server]
          args: [--config=/etc/nats/cluster.conf]
          env:
            - name: NATS_EDGE_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: edge}}
            - name: NATS_WORKER_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: worker}}
            - name: NATS_OPERATOR_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: operator}}
            - name: NATS_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: admin}}
            - name: NATS_ROUTE_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: route}}
            - name: NATS_SERVER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NATS_ROUTES
              value: >-
                ["nats://route:$(NATS_ROUTE_PASSWORD)@nats-0.nats:6222",
                "nats://route:$(NATS_ROUTE_PASSWORD)@nats-1.nats:6222",
                "nats://route:$(NATS_ROUTE_PASSWORD)@nats-2.nats:6222"]
            - {name: NATS_LISTEN, value: "0.0.0.0:4222"}
            - {name: NATS_CLUSTER_LISTEN, value: "0.0.0.0:6222"}
            - {name: NATS_MONITOR, value: "0.0.0.0:8222"}
            - {name: NATS_STORE, value: /var/lib/nats}
            # Less than the volume, which also holds the cluster's own logs.
            - {name: NATS_STORE_SIZE, value: 24GB}
            - {name: GOMEMLIMIT, value: 3GiB}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # A restarted server catches up with every stream before a rollout moves on to the next.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: store, mountPath: /var/lib/nats}
      volumes:
        - {name: config, configMap: {name: nats}}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 32Gi}
---
# Only Handoff's pods reach NATS. Add a policy of your own for other clients.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: handoff}
      ports: [{port: client}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: nats}
      ports: [{port: cluster}]
