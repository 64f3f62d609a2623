groups:
  - name: vrampool
    rules:
      # A target is known by its job's name, or by what it has served.
      - alert: VrampoolDown
        expr: >-
          up{job=~".*vrampool.*"} == 0
          or (up == 0 and on (job, instance) max_over_time(vrampool_build_info[1w]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "vrampoold on {{ $labels.instance }} is down or stuck."
          description: Jobs keep their memory but cannot grow. See `journalctl -u vrampoold`.

      - alert: VrampoolDeviceUnhealthy
        expr: vrampool_device_health{health="ok"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The driver or the state folder is in trouble for {{ range printf `vrampool_device_info{instance=%q,UUID=%q,gpu!=''}` $labels.instance $labels.UUID | query }}GPU {{ .Labels.gpu }}, {{ end }}{{ $labels.UUID }} on {{ $labels.instance }}."
          description: See `vrampool status`, `nvidia-smi` and the Xid lines of `dmesg`.

      # Idle chunks do not count, since whoever needs them gets them.
      - alert: VrampoolNearlyFull
        expr: >-
          (vrampool_device_held_bytes - vrampool_device_idle_bytes + vrampool_device_named_bytes)
          / vrampool_device_capacity_bytes > 0.95
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The pool of {{ $labels.UUID }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: The next job to grow will wait or fail. `vrampool status` shows who holds what.

      - alert: VrampoolHighFragmentation
        expr: >-
          vrampool_job_fragmentation_ratio > 0.25
          and vrampool_job_rounding_bytes + vrampool_job_trapped_bytes > 2^30
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_name }} of {{ $labels.user }} wastes {{ $value | humanizePercentage }} of what it holds on {{ $labels.UUID }}."
          description: Long-lived blocks are scattered among freed ones. Allocate them before the first step.

      - alert: VrampoolLongWaits
        expr: rate(vrampool_job_wait_seconds_total[10m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_name }} of {{ $labels.user }} waits for memory {{ $value | humanizePercentage }} of the time."
          description: Give it a guarantee, or let the jobs on that GPU take turns with --peak.

      - alert: VrampoolJobBlocked
        expr: vrampool_job_blocked_seconds > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_name }} of {{ $labels.user }} has been blocked for {{ $value | humanizeDuration }}."
          description: "`vrampool status` names what it waits for."

      # A sweep queues for as long as it runs, so that alone is no trouble.
      - alert: VrampoolLongQueue
        expr: >-
          max without (reason) (vrampool_queue_longest_wait_seconds) > 3600
          and ignoring (user) increase(vrampool_queue_placed_total[1h]) == 0
          or max without (reason) (vrampool_queue_longest_wait_seconds) > 24 * 3600
        labels:
          severity: warning
        annotations:
          summary: "A job of {{ $labels.user }} has queued for GPUs on {{ $labels.instance }} for {{ $value | humanizeDuration }}."
          description: "`vrampool status` shows the queue, and who is in its way."

      - alert: VrampoolFailures
        expr: increase(vrampool_device_failures_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Requests for {{ $labels.UUID }} on {{ $labels.instance }} were refused, and their program did not recover: {{ $labels.cause }}."
          description: "`vrampool why` shows who asked, and who held the memory."

      - alert: VrampoolReclaimIgnored
        expr: vrampool_job_clients_ignoring_reclaim > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_name }} of {{ $labels.user }} does not give back its idle chunks."
          description: Its process may be stopped or hung. `vrampool status` gives the pid.

      - alert: VrampoolInactiveJob
        expr: >-
          sum without (UUID) (vrampool_job_held_bytes) > 2^30
          and vrampool_job_inactive_seconds > 4 * 3600
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_name }} of {{ $labels.user }} holds {{ $value | humanize1024 }}B and has done nothing for 4 hours."
          description: It may be a forgotten notebook. Ask its owner.
