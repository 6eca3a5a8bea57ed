# A proxy beside each pod of your application, which then connects to 127.0.0.1:6543:
#   kubectl patch deployment YOUR_APPLICATION --patch-file deploy/kubernetes/proxy-sidecar.yaml
spec:
  template:
    spec:
      initContainers:
        - name: walcache-proxy
          image: walcache
          # This makes it a sidecar, which starts before the application and stops after it.
          restartPolicy: Always
          args: [proxy]
          env:
            - name: WALCACHE_POSTGRES_FILE
              value: /run/secrets/walcache/postgres
            - name: WALCACHE_REDIS_FILE
              value: /run/secrets/walcache/redis
            - name: WALCACHE_PROXY_METRICS
              value: 0.0.0.0:9728
            - name: WALCACHE_LOG_FORMAT
              value: json
          ports:
            - name: proxy-metrics
              containerPort: 9728
          startupProbe:
            httpGet:
              path: /readyz
              port: proxy-metrics
            periodSeconds: 1
            failureThreshold: 30
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: walcache-urls
              mountPath: /run/secrets/walcache
              readOnly: true
      volumes:
        - name: walcache-urls
          secret:
            secretName: walcache-proxy
