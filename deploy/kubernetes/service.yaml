# For Prometheus only: applications talk to a proxy, or to Redis and Postgres, never to the daemon.
apiVersion: v1
kind: Service
metadata:
  name: walcache
  labels:
    app.kubernetes.io/name: walcache
spec:
  # Headless, so that the name resolves to every pod, and above all to one that is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: walcache
  ports:
    - name: metrics
      port: 9727
      targetPort: metrics
