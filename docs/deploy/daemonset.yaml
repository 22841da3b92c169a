apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: roctap
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: roctap
  template:
    metadata:
      labels:
        app.kubernetes.io/name: roctap
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      hostPID: true # roctap traces its own PID namespace
      automountServiceAccountToken: false
      tolerations:
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: roctap
          image: registry.example/roctap:VERSION # your own build of the Containerfile
          args: [serve, --web.listen-address, ":9477"]
          ports:
            - {name: metrics, containerPort: 9477}
          readinessProbe:
            httpGet: {path: /, port: metrics}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 0 # Kubernetes grants added capabilities only to root
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined} # the default profile forbids reading processes under other profiles
            capabilities:
              drop: [ALL]
              # Before Linux 6.6, and wherever kernel.perf_event_paranoid is above 2, add SYS_ADMIN
              # and remove allowPrivilegeEscalation.
              add: [BPF, PERFMON, CHECKPOINT_RESTORE, SYS_PTRACE, DAC_READ_SEARCH, SYS_NICE]
