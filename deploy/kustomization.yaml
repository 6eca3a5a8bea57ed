# Create the Secret from kubernetes/secret.yaml, set your image below, then: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/deployment.yaml
  - kubernetes/service.yaml
  - kubernetes/disruption-budget.yaml
  # Proxies as a service. It needs the two Secrets that it names.
  # - kubernetes/proxy.yaml

images:
  - name: walcache
    newName: walcache
    newTag: 0.3.0

# The ConfigMap's name carries a hash of the file, so that editing it starts a rolling deploy.
configMapGenerator:
  - name: walcache
    files: [walcache.toml]
