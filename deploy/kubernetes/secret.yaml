# Fill in a copy and apply it once. The kustomization leaves it out, so as never to overwrite yours.
apiVersion: v1
kind: Secret
metadata:
  name: walcache
stringData:
  # `system` suits a certificate from a public authority. For a private one, such as Amazon RDS's, add its PEM
  # here as `root.crt`, and write sslrootcert=/run/secrets/walcache/root.crt. For Redis that is `cacert`.
  postgres: postgres://walcache:PASSWORD@db/shop?sslmode=verify-full&sslrootcert=system
  redis: rediss://walcache:PASSWORD@cache
