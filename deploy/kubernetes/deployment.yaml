apiVersion: apps/v1
kind: Deployment
metadata:
  name: walcache
spec:
  # One streams and the other stands by. The replication slot admits only one, so it is the election.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: walcache
  template:
    metadata:
      labels:
        app.kubernetes.io/name: walcache
    spec:
      automountServiceAccountToken: false
      # Service links would fill the environment with WALCACHE_* and REDIS_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: walcache
      containers:
        - name: walcache
          image: walcache
          # Variables rather than flags, so that `kubectl exec ... -- walcache status` has them too.
          env:
            - name: WALCACHE_POSTGRES_FILE
              value: /run/secrets/walcache/postgres
            - name: WALCACHE_REDIS_FILE
              value: /run/secrets/walcache/redis
            - name: WALCACHE_LOG_FORMAT
              value: json
          ports:
            - name: metrics
              containerPort: 9727
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/walcache
              readOnly: true
            - name: urls
              mountPath: /run/secrets/walcache
              readOnly: true
            - name: spool
              mountPath: /tmp
      volumes:
        # Large transactions wait here until they commit, up to max_retained_wal in all.
        - name: spool
          emptyDir: {}
        - name: config
          configMap:
            name: walcache
        - name: urls
          secret:
            secretName: walcache
            defaultMode: 0440
