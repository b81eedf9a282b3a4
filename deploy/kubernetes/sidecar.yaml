# One agent run with looptally as a native sidecar (Kubernetes 1.29 or later). See docs/deploying.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: looptally-data
spec:
  # The storage class must give a block volume. SQLite's write-ahead log does not work on NFS, SMB or the like.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: looptally
          image: looptally:local
          # This makes it a sidecar: it is ready before the agent starts, and is stopped only after the agent has ended.
          restartPolicy: Always
          env:
            # Only this pod can reach it, so it needs no tokens. The image lets in every user of the pod.
            - {name: LOOPTALLY_HOST, value: 127.0.0.1}
            - {name: LOOPTALLY_LOG_FORMAT, value: json}
          # The kubelet cannot reach a pod's loopback address, so the probe runs inside.
          startupProbe:
            exec:
              command: [looptally-healthcheck]
            periodSeconds: 1
            timeoutSeconds: 8
            failureThreshold: 60
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 768Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: agent
          image: your-agent-image
          env:
            - {name: CLAUDE_CODE_ENABLE_TELEMETRY, value: "1"}
            - {name: CLAUDE_CODE_ENHANCED_TELEMETRY_BETA, value: "1"}
            - {name: OTEL_TRACES_EXPORTER, value: otlp}
            - {name: OTEL_LOGS_EXPORTER, value: otlp}
            - {name: OTEL_METRICS_EXPORTER, value: otlp}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
            - {name: OTEL_METRICS_INCLUDE_ENTRYPOINT, value: "true"}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: looptally-data}
