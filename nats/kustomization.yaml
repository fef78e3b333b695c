# These same files, as the ConfigMap that k8s/base mounts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: nats
    files: [single.conf, cluster.conf, server.conf, users.conf]
