# Workers share the shards evenly, however many there are.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # A worker takes up to 35 s to finish what it has in flight.
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: handoff:0.1.0
          command: [handoff-worker]
          args: ["--listen=0.0.0.0:9464"]
          workingDir: /etc/handoff
          envFrom:
            - configMapRef: {name: handoff-env}
            - secretRef: {name: handoff-salesforce}
            - secretRef: {name: handoff-targets}
          env:
            - {name: NATS_USER, value: worker}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: worker}}
          ports:
            - {name: metrics, containerPort: 9464}
          # /healthz depends on nothing outside the process, so no outage restarts it.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/handoff, readOnly: true}
      volumes:
        - {name: config, configMap: {name: handoff}}
