# Somewhere to run commands as NATS's operator user: kubectl exec -it deploy/handoff-operator -- handoff status
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff-operator
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff, app.kubernetes.io/component: operator}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: handoff:0.1.0
          command: [sleep, infinity]
          workingDir: /etc/handoff
          envFrom:
            - configMapRef: {name: handoff-env}
            - secretRef: {name: handoff-salesforce}
            - secretRef: {name: handoff-targets}
          env:
            - {name: NATS_USER, value: operator}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: handoff-nats, key: operator}}
            - {name: HANDOFF_LOG_FORMAT, value: text}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/handoff, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: handoff}}
        - {name: scratch, emptyDir: {sizeLimit: 64Mi}}
