# Prometheus rules for `longarm serve --metrics`. They work under any job name.
groups:
  - name: longarm
    rules:
      - alert: LongarmServerDown
        expr: up == 0 and on (job, instance) last_over_time(longarm_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} doesn't answer. Look at its log."

      - alert: LongarmServerRestarting
        expr: resets(longarm_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Look at its log and its memory limit."

      - alert: LongarmServerNotReady
        expr: longarm_ready == 0 unless on (job, instance) longarm_device_up == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still loading, or waiting for its source, after 20 minutes."

      - alert: LongarmDeviceDown
        expr: longarm_device_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} is down. Run `longarm doctor` there."

      - alert: LongarmDeviceNearlyExhausted
        expr: longarm_device_resources / (longarm_device_resources_limit > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of the {{ $labels.resource }} of {{ $labels.device }}."

      - alert: LongarmServerNearlyFull
        expr: sum without (transport) (longarm_clients) / (longarm_clients_limit > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 90% of its clients. Raise --max-clients, or add a replica."

      - alert: LongarmConnectionsRefused
        expr: increase(longarm_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients ({{ $labels.reason }}). Its log names them."

      - alert: LongarmClientsDropped
        expr: increase(longarm_clients_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping clients that stall or break the protocol."

      - alert: LongarmCallsFailing
        expr: rate(longarm_calls_failed_total[5m]) / rate(longarm_calls_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the calls to {{ $labels.instance }} fail."

      # RDMA clients count as plain too, and are meant to be.
      - alert: LongarmPlainTcpBetweenHosts
        expr: longarm_plain_remote_clients > ignoring (transport) longarm_clients{transport="rdma"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has TCP clients on other hosts whose traffic is not encrypted."

      - alert: LongarmSavesFailing
        expr: increase(longarm_saves_failed_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't save {{ $labels.region }}. Look at its disk."

      - alert: LongarmOldVersionsHeld
        expr: longarm_held_region_bytes > 2 * longarm_region_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Clients keep old versions in the memory of {{ $labels.instance }}. `longarm status` names them."

      - alert: LongarmStoreOutOfKeys
        expr: >-
          longarm_store_keys / longarm_store_keys_limit > 0.95
          and longarm_store_used_bytes / longarm_store_capacity_bytes < 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.store }} of {{ $labels.instance }} is out of keys while half empty. Raise its keys=."
