# critical: reads are falling on Postgres, the cache holds wrong rows, or writes fail. warning: can wait for the morning.
#
# increase() misses what a daemon counted before its first scrape. So the rules on rare events also take the
# whole count of a daemon that started within their window.
groups:
  - name: walcache
    rules:
      - alert: WalcacheNoLeader
        expr: >-
          (group by (job) (up{job=~"walcache.*"}) unless on (job) walcache_leader == 1)
          or absent(up{job=~"walcache.*"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No daemon is streaming, so reads fall on Postgres and a permanent slot holds WAL
          runbook: docs/alerts.md#walcachenoleader

      - alert: WalcacheDaemonDown
        expr: up{job=~"walcache.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} does not answer
          runbook: docs/alerts.md#walcachedaemondown

      - alert: WalcacheStale
        expr: walcache_staleness_seconds > walcache_max_staleness_seconds
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The stream is further behind than max_staleness, so reads fall on Postgres
          runbook: docs/alerts.md#walcachestale

      - alert: WalcacheRetainedWal
        expr: walcache_retained_wal_bytes / walcache_max_retained_wal_bytes > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The slot holds {{ $value | humanizePercentage }} of max_retained_wal
          runbook: docs/alerts.md#walcacheretainedwal

      - alert: WalcacheDifferences
        expr: >-
          increase(walcache_differences_total[15m]) > 0
          or (walcache_differences_total > 0
          and on (job, instance) time() - walcache_process_start_time_seconds < 900)
        labels:
          severity: critical
        annotations:
          summary: Cached rows of {{ $labels.table }} differ from Postgres
          runbook: docs/alerts.md#walcachedifferences

      - alert: WalcacheUnwritableTable
        expr: walcache_unwritable_tables > 0
        labels:
          severity: critical
        annotations:
          summary: "A published table's UPDATEs and DELETEs are failing. Run: {{ $labels.fix }}"
          runbook: docs/alerts.md#walcacheunwritabletable

      - alert: WalcacheTableSuspended
        expr: walcache_table_state{state="suspended"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.table }} is suspended, so its reads fall on Postgres"
          runbook: docs/alerts.md#walcachetablesuspended

      - alert: WalcacheTablePaused
        expr: walcache_table_state{state="paused"} == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.table }} is still paused"
          runbook: docs/alerts.md#walcachetablepaused

      - alert: WalcacheSlotDropped
        expr: >-
          increase(walcache_slots_dropped_total[1h]) > 0
          or (walcache_slots_dropped_total > 0
          and on (job, instance) time() - walcache_process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: The daemon dropped its slot ({{ $labels.reason }})
          runbook: docs/alerts.md#walcacheslotdropped

      # A single reset is routine: a first start, or a Redis that restarted empty.
      - alert: WalcacheRepeatedResets
        expr: >-
          sum by (job) (increase(walcache_resets_total[1h])) > 2.5
          or sum by (job) ((last_over_time(walcache_resets_total[1h])
          and on (job, instance) time() - max_over_time(walcache_process_start_time_seconds[1h]) < 3600)
          or increase(walcache_resets_total[1h])) > 2.5
        labels:
          severity: warning
        annotations:
          summary: The whole cache was emptied three times or more within an hour
          runbook: docs/alerts.md#walcacherepeatedresets

      - alert: WalcacheServerErrors
        expr: rate(walcache_errors_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} keeps getting errors from {{ $labels.server }}
          runbook: docs/alerts.md#walcacheservererrors

      - alert: WalcacheRedisFull
        expr: rate(walcache_redis_full_batches_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Redis is out of memory, so changed rows are deleted instead of written
          runbook: docs/alerts.md#walcacheredisfull

      - alert: WalcacheReloadsDropped
        expr: rate(walcache_reloads_dropped_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Changed rows of {{ $labels.table }} are not being reloaded
          runbook: docs/alerts.md#walcachereloadsdropped

      - alert: WalcacheProxyDown
        expr: up{job=~"proxy-walcache.*"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The proxy at {{ $labels.instance }} does not answer, so its clients may have no database
          runbook: docs/alerts.md#walcacheproxydown

      - alert: WalcacheProxyRefusing
        expr: rate(walcache_proxy_logins_total{outcome=~"full|postgres_down"}[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: The proxy at {{ $labels.instance }} is turning clients away ({{ $labels.outcome }})
          runbook: docs/alerts.md#walcacheproxyrefusing
