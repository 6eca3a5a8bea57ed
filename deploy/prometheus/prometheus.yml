global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each leader with its standbys. The rules expect its name to start with "walcache".
  - job_name: walcache
    # Finds every daemon behind the name: the Compose service, or the headless Kubernetes Service
    # (give its full name from another namespace). For fixed hosts use static_configs instead.
    dns_sd_configs:
      - names: [walcache]
        type: A
        port: 9727

  # Proxies that run alone. The rules expect its name to start with "proxy-walcache".
  - job_name: proxy-walcache
    dns_sd_configs:
      # In Kubernetes the name is walcache-proxy-metrics.
      - names: [proxy]
        type: A
        port: 9728
