# Receivers on your own PostgreSQL. docs/deploying.md shows how to make the two secrets.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: looptally
spec:
  replicas: 2
  serviceName: looptally
  podManagementPolicy: Parallel
  # Each pod keeps its spool: the exports that wait while the database is away.
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
  selector:
    matchLabels: {app.kubernetes.io/name: looptally}
  template:
    metadata:
      labels: {app.kubernetes.io/name: looptally}
    spec:
      automountServiceAccountToken: false
      # The service below would else put variables that start with LOOPTALLY_ into the container.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        fsGroup: 10001
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: looptally}
      containers:
        - name: looptally
          image: looptally:local
          env:
            - name: LOOPTALLY_DB
              valueFrom:
                secretKeyRef: {name: looptally, key: database-url}
            - {name: LOOPTALLY_INGEST_TOKEN_FILE, value: /secrets/tokens/ingest-tokens}
            - {name: LOOPTALLY_READ_TOKEN_FILE, value: /secrets/tokens/read-tokens}
            - {name: LOOPTALLY_TLS_CERT, value: /secrets/tls/tls.crt}
            - {name: LOOPTALLY_TLS_KEY, value: /secrets/tls/tls.key}
            - {name: LOOPTALLY_LOG_FORMAT, value: json}
          ports:
            - {name: https, containerPort: 4318}
            - {name: grpc, containerPort: 4317}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart does not bring the database back.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          # With the database away, a pod stays in the service until its spool is full.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 6
          lifecycle:
            # Go on answering until the load balancer has noticed.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: spool, mountPath: /data}
            - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: looptally
            items:
              - {key: ingest-tokens, path: ingest-tokens}
              - {key: read-tokens, path: read-tokens}
        - name: tls
          secret: {secretName: looptally-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: looptally
spec:
  selector: {app.kubernetes.io/name: looptally}
  ports:
    - {name: https, port: 4318, targetPort: https}
    - {name: grpc, port: 4317, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: looptally
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: looptally}
