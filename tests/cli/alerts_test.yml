# For `promtool test rules`: each alert is quiet on server "well" and fires on server "ill".
rule_files:
  - ../../deploy/monitoring/alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="well", job="fusionpy"}', values: 1x30}
      - {series: 'up{instance="ill", job="fusionpy"}', values: 0x30}
      - {series: 'fusionpy_folder_healthy{instance="well", path="/srv"}', values: 1x30}
      - {series: 'fusionpy_folder_healthy{instance="ill", path="/srv"}', values: 0x30}
      - {series: 'fusionpy_folder_free_bytes{instance="well", path="/srv"}', values: 50x30}
      - {series: 'fusionpy_folder_free_bytes{instance="ill", path="/srv"}', values: 1x30}
      - {series: 'fusionpy_folder_size_bytes{instance="well", path="/srv"}', values: 100x30}
      - {series: 'fusionpy_folder_size_bytes{instance="ill", path="/srv"}', values: 100x30}
      - {series: 'fusionpy_sync_failures_total{instance="well"}', values: 3x30}
      - {series: 'fusionpy_sync_failures_total{instance="ill"}', values: 0x30}
      - {series: 'fusionpy_errors_total{instance="well", status="IO"}', values: 3x30}
      - {series: 'fusionpy_errors_total{instance="ill", status="IO"}', values: 0+1x30}
      - {series: 'fusionpy_errors_total{instance="well", status="SERVERFAULT"}', values: 0x30}
      - {series: 'fusionpy_errors_total{instance="ill", status="SERVERFAULT"}', values: 0+1x30}
      - {series: 'fusionpy_listeners{instance="well", transport="rdma"}', values: 0x30}
      - {series: 'fusionpy_listeners{instance="ill", transport="rdma"}', values: 2x10 1x20}
      - {series: 'fusionpy_rdma_work_failures_total{instance="well"}', values: 0+1x3 3x27}
      - {series: 'fusionpy_rdma_work_failures_total{instance="ill"}', values: 0+9x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="well", operation="READ", le="1.0"}', values: 0+100x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="ill", operation="READ", le="1.0"}', values: 0+50x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="well", operation="READ", le="5.0"}', values: 0+100x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="ill", operation="READ", le="5.0"}', values: 0+100x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="well", operation="READ", le="+Inf"}', values: 0+100x30}
      - {series: 'fusionpy_call_duration_seconds_bucket{instance="ill", operation="READ", le="+Inf"}', values: 0+100x30}
      - {series: 'fusionpy_pool_queued{instance="well", pool="data"}', values: 500x24 0 500x5}
      - {series: 'fusionpy_pool_queued{instance="ill", pool="data"}', values: 500x30}
      - {series: 'fusionpy_pool_size{instance="well", pool="data"}', values: 64x30}
      - {series: 'fusionpy_pool_size{instance="ill", pool="data"}', values: 64x30}
      - {series: 'process_open_fds{instance="well", job="fusionpy"}', values: 10x30}
      - {series: 'process_open_fds{instance="ill", job="fusionpy"}', values: 99x30}
      - {series: 'process_max_fds{instance="well", job="fusionpy"}', values: 100x30}
      - {series: 'process_max_fds{instance="ill", job="fusionpy"}', values: 100x30}
      - {series: 'fusionpy_audit_failing{instance="well"}', values: 0x30}
      - {series: 'fusionpy_audit_failing{instance="ill"}', values: 1x30}
      - {series: 'fusionpy_folder_free_bytes{instance="well", kind="audit"}', values: 50x30}
      - {series: 'fusionpy_folder_free_bytes{instance="ill", kind="audit"}', values: 9x30}
      - {series: 'fusionpy_folder_size_bytes{instance="well", kind="audit"}', values: 100x30}
      - {series: 'fusionpy_folder_size_bytes{instance="ill", kind="audit"}', values: 100x30}
      - {series: 'fusionpy_directory_failures_total{instance="well"}', values: 7x30}
      - {series: 'fusionpy_directory_failures_total{instance="ill"}', values: 0+1x30}
      - {series: 'fusionpy_snapshot_missed{instance="well", export="/srv"}', values: 0x30}
      - {series: 'fusionpy_snapshot_missed{instance="ill", export="/srv"}', values: 1x30}
      - {series: 'fusionpy_snapshots_dropped_total{instance="well"}', values: 2x30}
      - {series: 'fusionpy_snapshots_dropped_total{instance="ill"}', values: 0x10 1x20}
      - {series: 'fusionpy_tls_expiry_timestamp_seconds{instance="well", file="certificate"}', values: 1296000x30}
      - {series: 'fusionpy_tls_expiry_timestamp_seconds{instance="ill", file="certificate"}', values: 1123200x30}
      - {series: 'fusionpy_usage_failing{instance="well"}', values: 0x30}
      - {series: 'fusionpy_usage_failing{instance="ill"}', values: 1x30}
      - {series: 'fusionpy_replicas{instance="well", state="ok"}', values: 2x30}
      - {series: 'fusionpy_replicas{instance="well", state="behind"}', values: 0x25 1x5}
      - {series: 'fusionpy_replicas{instance="well", state="cut_off"}', values: 0x30}
      - {series: 'fusionpy_replicas{instance="ill", state="behind"}', values: 1x30}
      - {series: 'fusionpy_replicas{instance="ill", state="cut_off"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="ill"}', value: 19}

  # The audit log's disk: one that fills fast but is still half free, one that fills slowly, and one that hangs.
  - interval: 1m
    input_series:
      - {series: 'fusionpy_folder_free_bytes{instance="fast", kind="audit"}', values: 800-10x30}
      - {series: 'fusionpy_folder_size_bytes{instance="fast", kind="audit"}', values: 1000x30}
      - {series: 'fusionpy_folder_free_bytes{instance="slow", kind="audit"}', values: 800-1x30}
      - {series: 'fusionpy_folder_size_bytes{instance="slow", kind="audit"}', values: 1000x30}
      - {series: 'fusionpy_folder_healthy{instance="hung", kind="audit"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="fast", alertname="FusionpyAuditDiskFilling"}', value: 1}
          - {labels: '{instance="hung", alertname="FusionpyAuditFailing"}', value: 1}
