# Alert rules for Prometheus. See docs/monitoring.md.
groups:
  - name: fusionpy
    rules:
      - alert: FusionpyDown
        expr: up{job="fusionpy"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Run systemctl status fusionpy there, or crm_mon in a cluster."

      - alert: FusionpyVolumeUnhealthy
        expr: fusionpy_folder_healthy{kind!="audit"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has failed or hangs"
          description: "fusionpy health gives the cause, and dmesg the disk's side of it."

      - alert: FusionpyVolumeNearlyFull
        expr: fusionpy_folder_free_bytes{kind!="audit"} / fusionpy_folder_size_bytes < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: "fusionpy top shows who is writing, and fusionpy quota who holds the space."

      - alert: FusionpyReplicaLost
        expr: fusionpy_replicas{state=~"cut_off|disk_failed"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A volume of the host of {{ $labels.instance }} has only one working replica ({{ $labels.state }})"
          description: "It cannot fail over. fusionpy status on either host gives the cause and the remedy."

      - alert: FusionpyReplicaBehind
        expr: fusionpy_replicas{state="behind"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A replica of a volume of the host of {{ $labels.instance }} is still catching up"
          description: "Its volume cannot fail over until it has. fusionpy status shows how much is left."

      - alert: FusionpySnapshotMissed
        expr: fusionpy_snapshot_missed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A scheduled snapshot of {{ $labels.export }} on {{ $labels.instance }} was missed"
          description: "fusionpy status gives the cause."

      - alert: FusionpySnapshotsDropped
        expr: increase(fusionpy_snapshots_dropped_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is deleting snapshots to keep a volume from filling"
          description: "fusionpy status names the export, and fusionpy usage shows who holds the space."

      - alert: FusionpyDiskErrors
        expr: >-
          increase(fusionpy_sync_failures_total[10m]) > 0
          or ignoring (status) increase(fusionpy_errors_total{status="IO"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met I/O errors or failed syncs"
          description: "See dmesg and the RAID's state."

      - alert: FusionpyServerFaults
        expr: increase(fusionpy_errors_total{status="SERVERFAULT"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Operations on {{ $labels.instance }} have failed inside the server"
          description: "Its log has the details."

      - alert: FusionpyRdmaLost
        expr: >-
          fusionpy_listeners{transport="rdma"} < max_over_time(fusionpy_listeners{transport="rdma"}[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} listens for RDMA on fewer addresses than it did"
          description: "fusionpy status and fusionpy doctor give the cause."

      - alert: FusionpyRdmaErrors
        expr: >-
          increase(fusionpy_rdma_setup_failures_total[10m]) > 0
          or increase(fusionpy_rdma_work_failures_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "RDMA connections of {{ $labels.instance }} are failing"
          description: "fusionpy doctor reads the cards' retry and pause counters."

      - alert: FusionpySlowReads
        expr: >-
          histogram_quantile(0.99, rate(fusionpy_call_duration_seconds_bucket{operation="READ"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One read in a hundred on {{ $labels.instance }} takes over a second"
          description: "fusionpy top shows who makes the load. Calls that a limit holds back count as slow too."

      - alert: FusionpyPoolSaturated
        expr: min_over_time(fusionpy_pool_queued[10m]) > fusionpy_pool_size
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.pool }} pool of {{ $labels.instance }} has had a long queue for ten minutes"
          description: "The disks are the limit, or the pool needs more threads."

      - alert: FusionpyDescriptorsShort
        expr: process_open_fds{job="fusionpy"} / process_max_fds{job="fusionpy"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of descriptors"
          description: "Raise LimitNOFILE. fusionpy clients shows who has the most files open."

      - alert: FusionpyAuditDiskFilling
        expr: >-
          fusionpy_folder_free_bytes{kind="audit"} / fusionpy_folder_size_bytes < 0.1
          or predict_linear(fusionpy_folder_free_bytes{kind="audit"}[1h], 4 * 3600) < 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of the audit log {{ $labels.path }} on {{ $labels.instance }} will soon be full"
          description: "Audited work then waits. Free space there, for example by moving the oldest audit-*.jsonl files."

      - alert: FusionpyAuditFailing
        expr: >-
          fusionpy_audit_failing == 1
          or increase(fusionpy_audit_dropped_events_total[10m]) > 0
          or ignoring (kind, path) fusionpy_folder_healthy{kind="audit"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log"
          description: "Audited work waits or goes unrecorded. fusionpy status gives the cause and the remedy."

      - alert: FusionpyDirectoryFailing
        expr: rate(fusionpy_directory_failures_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot look up users"
          description: "Check SSSD or winbind with getent passwd NAME."

      - alert: FusionpyCertificateExpiring
        expr: fusionpy_tls_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The file tls.{{ $labels.file }} of {{ $labels.instance }} expires within 14 days"
          description: "TLS mounts then fail at their next connection. Renew it, and run fusionpy reload."

      - alert: FusionpyUsageFailing
        expr: fusionpy_usage_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot save its usage history"
          description: "Its log gives the cause, which is usually a full state directory."
