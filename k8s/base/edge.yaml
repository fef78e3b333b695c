# One edge captures. The other stands by, and takes over when the lease is free.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff-edge
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: edge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: edge}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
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
            matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: edge}
      containers:
        - name: edge
          image: handoff:0.1.0
          command: [handoff-edge]
          args: ["--listen=0.0.0.0:9464"]
          workingDir: /etc/handoff
          envFrom:
            - configMapRef: {name: handoff-env}
            - secretRef: {name: handoff-salesforce}
          env:
            - {name: NATS_USER, value: edge}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: edge}}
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
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/handoff, readOnly: true}
      volumes:
        - {name: config, configMap: {name: handoff}}
