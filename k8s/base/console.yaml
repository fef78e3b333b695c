# The console listens on its pod's loopback, so only a port-forward reaches it. Its log has the link that signs in:
#   kubectl logs deploy/handoff-console; kubectl port-forward deploy/handoff-console 9470
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff-console
spec:
  # Previews and running actions are in its memory.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: console}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: handoff:0.1.0
          command: [handoff, console]
          args: ["--listen=127.0.0.1:9470"]
          workingDir: /etc/handoff
          envFrom:
            - configMapRef: {name: handoff-env}
            - secretRef: {name: handoff-salesforce}
            - secretRef: {name: handoff-targets}
          env:
            - {name: NATS_USER, value: operator}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: operator}}
            - {name: HANDOFF_OPERATOR, value: console}
          ports:
            - {name: console, containerPort: 9470}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/handoff, readOnly: true}
      volumes:
        - {name: config, configMap: {name: handoff}}
