# For `promtool test rules`. In each case, the instance "bad" alone raises the alert, and not before its time.
rule_files: [../../packaging/helm/longarm/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: Targets that aren't Longarm's are left alone
    interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: "1 1 0x60"}
      - {series: 'longarm_info{instance="bad"}', values: "1 1 stale"}
      - {series: 'up{instance="good"}', values: "1x60"}
      - {series: 'longarm_info{instance="good"}', values: "1x60"}
      - {series: 'up{instance="other"}', values: "0x60"}
    alert_rule_test:
      - {alertname: LongarmServerDown, eval_time: 3m}
      - alertname: LongarmServerDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "bad doesn't answer. Look at its log."

  - name: One restart is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_uptime_seconds{instance="bad"}', values: "60 5 65 5 65 5 65"}
      - {series: 'longarm_uptime_seconds{instance="good"}', values: "60 5+60x5"}
    alert_rule_test:
      - {alertname: LongarmServerRestarting, eval_time: 4m}
      - alertname: LongarmServerRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad keeps restarting. Look at its log and its memory limit."

  - name: A device that is down has its own alert
    interval: 1m
    input_series:
      - {series: 'longarm_ready{instance="bad"}', values: "0x30"}
      - {series: 'longarm_ready{instance="good"}', values: "0x10 1x20"}
      - {series: 'longarm_ready{instance="other"}', values: "0x30"}
      - {series: 'longarm_device_up{instance="other", device="mlx5_0"}', values: "0x30"}
    alert_rule_test:
      - {alertname: LongarmServerNotReady, eval_time: 19m}
      - alertname: LongarmServerNotReady
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad is still loading, or waiting for its source, after 20 minutes."

  - name: A short reset is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_device_up{instance="bad", device="mlx5_0"}', values: "1 0x5"}
      - {series: 'longarm_device_up{instance="good", device="mlx5_0"}', values: "1 0 1x4"}
    alert_rule_test:
      - {alertname: LongarmDeviceDown, eval_time: 1m}
      - alertname: LongarmDeviceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, device: mlx5_0, severity: critical}
            exp_annotations:
              summary: "mlx5_0 of bad is down. Run `longarm doctor` there."

  - name: A limit of zero is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_device_resources{instance="bad", device="mlx5_0", resource="windows"}', values: "95x20"}
      - {series: 'longarm_device_resources_limit{instance="bad", device="mlx5_0", resource="windows"}', values: "100x20"}
      - {series: 'longarm_device_resources{instance="good", device="mlx5_0", resource="windows"}', values: "50x20"}
      - {series: 'longarm_device_resources_limit{instance="good", device="mlx5_0", resource="windows"}', values: "100x20"}
      - {series: 'longarm_device_resources{instance="other", device="mlx5_0", resource="windows"}', values: "1x20"}
      - {series: 'longarm_device_resources_limit{instance="other", device="mlx5_0", resource="windows"}', values: "0x20"}
    alert_rule_test:
      - {alertname: LongarmDeviceNearlyExhausted, eval_time: 9m}
      - alertname: LongarmDeviceNearlyExhausted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, device: mlx5_0, resource: windows, severity: warning}
            exp_annotations:
              summary: "bad uses over 90% of the windows of mlx5_0."

  - name: The transports add up
    interval: 1m
    input_series:
      - {series: 'longarm_clients{instance="bad", transport="tcp"}', values: "50x10"}
      - {series: 'longarm_clients{instance="bad", transport="rdma"}', values: "45x10"}
      - {series: 'longarm_clients_limit{instance="bad"}', values: "100x10"}
      - {series: 'longarm_clients{instance="good", transport="tcp"}', values: "50x10"}
      - {series: 'longarm_clients_limit{instance="good"}', values: "100x10"}
    alert_rule_test:
      - {alertname: LongarmServerNearlyFull, eval_time: 4m}
      - alertname: LongarmServerNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad has over 90% of its clients. Raise --max-clients, or add a replica."

  - name: One refusal is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_connections_refused_total{instance="bad", reason="full"}', values: "0+1x20"}
      - {series: 'longarm_connections_refused_total{instance="good", reason="full"}', values: "0 1x20"}
    alert_rule_test:
      - {alertname: LongarmConnectionsRefused, eval_time: 9m}
      - alertname: LongarmConnectionsRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, reason: full, severity: warning}
            exp_annotations:
              summary: "bad keeps refusing clients (full). Its log names them."

  - name: One drop is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_clients_dropped_total{instance="bad"}', values: "0+1x20"}
      - {series: 'longarm_clients_dropped_total{instance="good"}', values: "0 1x20"}
    alert_rule_test:
      - {alertname: LongarmClientsDropped, eval_time: 9m}
      - alertname: LongarmClientsDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad keeps dropping clients that stall or break the protocol."

  - name: An idle server is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_calls_total{instance="bad"}', values: "0+100x20"}
      - {series: 'longarm_calls_failed_total{instance="bad"}', values: "0+20x20"}
      - {series: 'longarm_calls_total{instance="good"}', values: "0+100x20"}
      - {series: 'longarm_calls_failed_total{instance="good"}', values: "0+5x20"}
      - {series: 'longarm_calls_total{instance="other"}', values: "0x20"}
      - {series: 'longarm_calls_failed_total{instance="other"}', values: "0x20"}
    alert_rule_test:
      - {alertname: LongarmCallsFailing, eval_time: 9m}
      - alertname: LongarmCallsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Over 10% of the calls to bad fail."

  - name: RDMA is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_plain_remote_clients{instance="bad"}', values: "5x10"}
      - {series: 'longarm_clients{instance="bad", transport="rdma"}', values: "4x10"}
      - {series: 'longarm_plain_remote_clients{instance="good"}', values: "4x10"}
      - {series: 'longarm_clients{instance="good", transport="rdma"}', values: "4x10"}
    alert_rule_test:
      - {alertname: LongarmPlainTcpBetweenHosts, eval_time: 4m}
      - alertname: LongarmPlainTcpBetweenHosts
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad has TCP clients on other hosts whose traffic is not encrypted."

  - name: An old failure is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_saves_failed_total{instance="bad", region="state"}', values: "0x20 1x5"}
      - {series: 'longarm_saves_failed_total{instance="good", region="state"}', values: "0 1x25"}
    alert_rule_test:
      - {alertname: LongarmSavesFailing, eval_time: 19m}
      - alertname: LongarmSavesFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {instance: bad, region: state, severity: critical}
            exp_annotations:
              summary: "bad can't save state. Look at its disk."

  - name: One old version is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_held_region_bytes{instance="bad"}', values: "300x40"}
      - {series: 'longarm_region_bytes{instance="bad"}', values: "100x40"}
      - {series: 'longarm_held_region_bytes{instance="good"}', values: "100x40"}
      - {series: 'longarm_region_bytes{instance="good"}', values: "100x40"}
    alert_rule_test:
      - {alertname: LongarmOldVersionsHeld, eval_time: 29m}
      - alertname: LongarmOldVersionsHeld
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "Clients keep old versions in the memory of bad. `longarm status` names them."

  - name: A store that is simply full is no alert
    interval: 1m
    input_series:
      - {series: 'longarm_store_keys{instance="bad", store="kv"}', values: "100x20"}
      - {series: 'longarm_store_keys_limit{instance="bad", store="kv"}', values: "100x20"}
      - {series: 'longarm_store_used_bytes{instance="bad", store="kv"}', values: "10x20"}
      - {series: 'longarm_store_capacity_bytes{instance="bad", store="kv"}', values: "100x20"}
      - {series: 'longarm_store_keys{instance="good", store="kv"}', values: "100x20"}
      - {series: 'longarm_store_keys_limit{instance="good", store="kv"}', values: "100x20"}
      - {series: 'longarm_store_used_bytes{instance="good", store="kv"}', values: "90x20"}
      - {series: 'longarm_store_capacity_bytes{instance="good", store="kv"}', values: "100x20"}
    alert_rule_test:
      - {alertname: LongarmStoreOutOfKeys, eval_time: 14m}
      - alertname: LongarmStoreOutOfKeys
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, store: kv, severity: warning}
            exp_annotations:
              summary: "kv of bad is out of keys while half empty. Raise its keys=."
