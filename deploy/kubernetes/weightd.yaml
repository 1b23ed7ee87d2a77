# One daemon on each node. See docs/service.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weightd
data:
  weightd.toml: |
    runtime_dir = "/run/weightd"
    state_dir = "/var/lib/weightd"
    store_dir = "/dev/shm/weightd"
    keep_store = true  # The next pod adopts it.
    group = 7470       # The daemon's runAsGroup, and one of each client's supplementalGroups.
    budget = "16GiB"   # Keep it below the container's memory limit.

    [[models]]
    name = "gpt2"
    source = "/srv/models/gpt2"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weightd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weightd
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0  # A second daemon would be refused the node's folders.
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weightd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: weightd
          image: weightd:0.1.0
          command: [weightd, --config, /etc/weightd/weightd.toml]
          env:
            - {name: WEIGHTD_RUNTIME_DIR, value: /run/weightd}
          resources:
            requests: {cpu: 500m, memory: 17Gi}
            limits: {memory: 17Gi}
          securityContext:
            # Kubernetes gives capabilities only to root, and makes host folders root's.
            runAsUser: 0
            runAsGroup: 7470
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [FOWNER, IPC_LOCK, LEASE, SYS_NICE]
          # The daemon answers while it loads, so a slow drive cannot get it killed.
          livenessProbe:
            exec:
              command: [weightctl, status]
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 4
          # A rollout stops at the first node where a model fails to load.
          readinessProbe:
            exec:
              command: [weightctl, wait, --timeout, 2s]
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/weightd, readOnly: true}
            - {name: models, mountPath: /srv/models, readOnly: true}
            - {name: runtime, mountPath: /run/weightd}
            - {name: state, mountPath: /var/lib/weightd}
            - {name: store, mountPath: /dev/shm/weightd}
      volumes:
        - name: config
          configMap: {name: weightd}
        - name: models
          hostPath: {path: /srv/models, type: Directory}
        - name: runtime
          hostPath: {path: /run/weightd, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/weightd, type: DirectoryOrCreate}
        - name: store
          hostPath: {path: /dev/shm/weightd, type: DirectoryOrCreate}
