apiVersion: v1
kind: ConfigMap
metadata:
  name: tfsync
  namespace: default
data:
  tfsync.hcl: |
    # With no kubeconfig, tfsync uses the pod's service account.
    catalog "kubernetes" {}

    task {
      name      = "lb"
      module    = "builtin:haproxy"
      arguments = { path = "/var/lib/tfsync/backends.cfg" }

      condition "services" {
        names = ["web"]
      }
    }
---
# Holds Terraform's state and tfsync's store, which must outlive the pod.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tfsync
  namespace: default
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 2Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tfsync
  namespace: default
spec:
  # One process owns the working directory.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: tfsync
  template:
    metadata:
      labels:
        app: tfsync
    spec:
      serviceAccountName: tfsync
      # A stop waits for running applies.
      terminationGracePeriodSeconds: 600
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tfsync
          # Your own build of the repository's Dockerfile.
          image: registry.example/tfsync
          args: [start, -config-file=/etc/tfsync/tfsync.hcl]
          workingDir: /var/lib/tfsync
          env:
            - name: HOME
              value: /var/lib/tfsync
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/tfsync
            - name: data
              mountPath: /var/lib/tfsync
      volumes:
        - name: config
          configMap:
            name: tfsync
        - name: data
          persistentVolumeClaim:
            claimName: tfsync
