# A pod that uses its node's copy of a model. See docs/service.md.
apiVersion: v1
kind: Pod
metadata:
  name: weightd-client
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    supplementalGroups: [7470]  # The daemon's group.
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: wait-for-weights
      image: weightd:0.1.0
      command: [weightctl, wait, gpt2]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: weightd, mountPath: /run/weightd, readOnly: true}
  containers:
    # Put your engine here. This one attaches, reads every weight, and prints their statistics.
    - name: engine
      image: weightd:0.1.0
      command: [weightctl, stats, gpt2]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: weightd, mountPath: /run/weightd, readOnly: true}
  volumes:
    # The folder and not a socket, since each daemon makes new sockets.
    - name: weightd
      hostPath: {path: /run/weightd, type: Directory}
