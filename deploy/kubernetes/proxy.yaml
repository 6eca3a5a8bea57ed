# Proxies that any application in the cluster can reach, at walcache-proxy:6543.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: walcache-proxy
spec:
  # Each uses one core at most, and none needs another.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: walcache-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: walcache-proxy
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: proxy
          image: walcache
          args: [proxy]
          env:
            - name: WALCACHE_POSTGRES_FILE
              value: /run/secrets/walcache/postgres
            - name: WALCACHE_REDIS_FILE
              value: /run/secrets/walcache/redis
            - name: WALCACHE_PROXY
              value: 0.0.0.0:6543
            - name: WALCACHE_PROXY_METRICS
              value: 0.0.0.0:9728
            - name: WALCACHE_PROXY_TLS_CERTIFICATE
              value: /run/secrets/tls/tls.crt
            - name: WALCACHE_PROXY_TLS_KEY
              value: /run/secrets/tls/tls.key
            - name: WALCACHE_LOG_FORMAT
              value: json
          ports:
            - name: postgres
              containerPort: 6543
            - name: metrics
              containerPort: 9728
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
          lifecycle:
            # New clients still arrive until every node has heard that the pod is going. It needs Kubernetes 1.30.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: urls
              mountPath: /run/secrets/walcache
              readOnly: true
            - name: tls
              mountPath: /run/secrets/tls
              readOnly: true
      volumes:
        - name: urls
          secret:
            secretName: walcache-proxy
            defaultMode: 0440
        - name: tls
          secret:
            secretName: walcache-proxy-tls
            defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: walcache-proxy
spec:
  selector:
    app.kubernetes.io/name: walcache-proxy
  ports:
    - name: postgres
      port: 6543
      targetPort: postgres
---
# For Prometheus: headless, so that the name resolves to every pod.
apiVersion: v1
kind: Service
metadata:
  name: walcache-proxy-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: walcache-proxy
  ports:
    - name: metrics
      port: 9728
      targetPort: metrics
