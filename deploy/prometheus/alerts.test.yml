# Run by `promtool test rules`. Series have a value a minute; `1x5` is six ones, and `0+1x5` counts to five.
rule_files:
  - alerts.yml

tests:
  - name: a first start, a hand-over and short troubles raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="walcache",instance="a"}', values: 1x9 0x1 1x30 }
      - { series: 'up{job="walcache",instance="b"}', values: 1x41 }
      - { series: 'up{job="other",instance="c"}', values: 0x41 }
      - { series: 'walcache_leader{job="walcache",instance="a"}', values: 1x9 stale _ 0x30 }
      - { series: 'walcache_leader{job="walcache",instance="b"}', values: 0x10 1x30 }
      - { series: 'walcache_staleness_seconds{job="walcache"}', values: 0.2x4 45 0.2x35 }
      - { series: 'walcache_max_staleness_seconds{job="walcache"}', values: 30x41 }
      - { series: 'walcache_retained_wal_bytes{job="walcache"}', values: 1x4 8x2 4x33 }
      - { series: 'walcache_max_retained_wal_bytes{job="walcache"}', values: 10x41 }
      - { series: 'walcache_differences_total{job="walcache",table="t"}', values: 0x41 }
      - { series: 'walcache_table_state{job="walcache",table="t",state="suspended"}', values: 1x5 0x35 }
      - { series: 'walcache_table_state{job="walcache",table="t",state="serving"}', values: 0x5 1x35 }
      - { series: 'walcache_table_state{job="walcache",table="u",state="paused"}', values: 1x41 }
      - { series: 'walcache_slots_dropped_total{job="walcache",reason="invalidated"}', values: 0x41 }
      - { series: 'walcache_resets_total{job="walcache",reason="state_missing"}', values: 0 1x19 2x20 }
      - { series: 'walcache_errors_total{job="walcache",server="redis"}', values: 0+3x4 12x36 }
      - { series: 'walcache_redis_full_batches_total{job="walcache"}', values: 0+9x2 18x38 }
      - { series: 'walcache_reloads_dropped_total{job="walcache",table="t"}', values: 0+9x2 18x38 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[41m])
        eval_time: 41m
        exp_samples: []

  - name: a standby that does not take over, while another job has its leader
    interval: 1m
    input_series:
      - { series: 'up{job="walcache",instance="a"}', values: 1 0x10 }
      - { series: 'up{job="walcache",instance="b"}', values: 1x11 }
      - { series: 'walcache_leader{job="walcache",instance="a"}', values: 1 stale }
      - { series: 'walcache_leader{job="walcache",instance="b"}', values: 0x11 }
      - { series: 'up{job="walcache-billing",instance="c"}', values: 1x11 }
      - { series: 'walcache_leader{job="walcache-billing",instance="c"}', values: 1x11 }
    promql_expr_test:
      - expr: &firing count by (alertname, job, table) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="WalcacheNoLeader",job="walcache"}', value: 1 }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="WalcacheNoLeader",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheDaemonDown",job="walcache"}', value: 1 }

  - name: discovery finds no daemon at all
    interval: 1m
    input_series:
      - { series: 'up{job="walcache",instance="a"}', values: 1 stale }
      - { series: 'walcache_leader{job="walcache",instance="a"}', values: 1 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="WalcacheNoLeader"}', value: 1 }

  - name: Redis stays down until the slot is dropped
    interval: 1m
    input_series:
      - &up { series: 'up{job="walcache"}', values: 1x400 }
      - &leader { series: 'walcache_leader{job="walcache"}', values: 1x400 }
      - { series: 'walcache_staleness_seconds{job="walcache"}', values: 0+60x30 }
      - { series: 'walcache_max_staleness_seconds{job="walcache"}', values: 30x30 }
      - { series: 'walcache_errors_total{job="walcache",server="redis"}', values: 0+6x30 }
      - { series: 'walcache_retained_wal_bytes{job="walcache"}', values: 0+5x20 0x9 }
      - { series: 'walcache_max_retained_wal_bytes{job="walcache"}', values: 100x30 }
      - { series: 'walcache_slots_dropped_total{job="walcache",reason="retained_wal"}', values: 0x20 1x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - &stale { labels: '{alertname="WalcacheStale",job="walcache"}', value: 1 }
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - *stale
          - { labels: '{alertname="WalcacheServerErrors",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheSlotDropped",job="walcache"}', value: 1 }
    alert_rule_test:
      - alertname: WalcacheRetainedWal
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: walcache, severity: warning }
            exp_annotations:
              summary: The slot holds 80% of max_retained_wal
              runbook: docs/alerts.md#walcacheretainedwal

  - name: events before a daemon's first scrape count, and only for a while
    interval: 1m
    input_series:
      - *up
      - *leader
      - { series: 'walcache_process_start_time_seconds{job="walcache",instance="gone"}', values: 0x4 stale }
      - { series: 'walcache_resets_total{job="walcache",instance="gone",reason="slot_gap"}', values: 1x4 stale }
      - { series: 'walcache_process_start_time_seconds{job="walcache",instance="new"}', values: _x5 290x90 }
      - { series: 'walcache_resets_total{job="walcache",instance="new",reason="slot_gap"}', values: _x5 1x2 2x87 }
      - { series: 'walcache_slots_dropped_total{job="walcache",instance="new",reason="invalidated"}', values: _x5 1x90 }
      - { series: 'walcache_differences_total{job="walcache",instance="new",table="t"}', values: _x5 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="WalcacheSlotDropped",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheRepeatedResets",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheDifferences",job="walcache",table="t"}', value: 1 }
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: Redis is too small
    interval: 1m
    input_series:
      - *up
      - *leader
      - { series: 'walcache_redis_full_batches_total{job="walcache"}', values: 0+50x30 }
      - { series: 'walcache_resets_total{job="walcache",reason="state_missing"}', values: 0x4 1x4 2x20 }
      - { series: 'walcache_resets_total{job="walcache",reason="slot_gap"}', values: 0x14 1x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WalcacheRedisFull",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheRepeatedResets",job="walcache"}', value: 1 }

  - name: each table's trouble names that table
    interval: 1m
    input_series:
      - *up
      - *leader
      - { series: 'walcache_differences_total{job="walcache",table="wrong"}', values: 0x4 1x400 }
      - { series: 'walcache_table_state{job="walcache",table="broken",state="suspended"}', values: 1x30 0x370 }
      - { series: 'walcache_unwritable_tables{job="walcache",fix="ALTER"}', values: 1x30 0x370 }
      - { series: 'walcache_table_state{job="walcache",table="forgotten",state="paused"}', values: 1x400 }
      - { series: 'walcache_reloads_dropped_total{job="walcache",table="busy"}', values: 0+100x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="WalcacheDifferences",job="walcache",table="wrong"}', value: 1 }
          - { labels: '{alertname="WalcacheTableSuspended",job="walcache",table="broken"}', value: 1 }
          - { labels: '{alertname="WalcacheUnwritableTable",job="walcache"}', value: 1 }
          - { labels: '{alertname="WalcacheReloadsDropped",job="walcache",table="busy"}', value: 1 }
      - expr: *firing
        eval_time: 6h
        exp_samples:
          - { labels: '{alertname="WalcacheTablePaused",job="walcache",table="forgotten"}', value: 1 }

  - name: a proxy that is gone or full, but not one that only sees wrong passwords
    interval: 1m
    input_series:
      - *up
      - *leader
      - { series: 'up{job="proxy-walcache-gone"}', values: 1 0x10 }
      - { series: 'walcache_proxy_logins_total{job="proxy-walcache-full",outcome="full"}', values: 0+5x10 }
      - { series: 'walcache_proxy_logins_total{job="proxy-walcache",outcome="refused"}', values: 0+5x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="WalcacheProxyDown",job="proxy-walcache-gone"}', value: 1 }
          - { labels: '{alertname="WalcacheProxyRefusing",job="proxy-walcache-full"}', value: 1 }
