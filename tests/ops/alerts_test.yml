# For `promtool test rules`. Beside each series that must alert is one that comes close and must not.
rule_files:
  - ../../metrics/prometheus/alerts.yml

tests:
  - name: A daemon that stays down alerts, and a restart or another exporter does not
    interval: 1m
    input_series:
      - series: up{job="vrampool",instance="box"}
        values: 1 0x10
      - series: up{job="vrampool",instance="restarted"}
        values: 1 1 1 0 1x10
      - series: up{job="node",instance="box"}
        values: 0x10
    alert_rule_test:
      - { alertname: VrampoolDown, eval_time: 2m, exp_alerts: [] }
      - alertname: VrampoolDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: vrampool, instance: box }
            exp_annotations:
              summary: "vrampoold on box is down or stuck."
              description: "Jobs keep their memory but cannot grow. See `journalctl -u vrampoold`."

  - name: A daemon that goes down alerts under any job's name
    interval: 1m
    input_series:
      - series: up{job="gpus",instance="box"}
        values: 1 0x60
      - series: vrampool_build_info{job="gpus",instance="box",version="1"}
        values: 1 stale
      - series: up{job="node",instance="box"}
        values: 0x60
    alert_rule_test:
      - alertname: VrampoolDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, job: gpus, instance: box }
            exp_annotations:
              summary: "vrampoold on box is down or stuck."
              description: "Jobs keep their memory but cannot grow. See `journalctl -u vrampoold`."

  - name: A lost device alerts, and one slow call does not
    interval: 1m
    input_series:
      - series: vrampool_device_health{instance="box",UUID="A",health="ok"}
        values: 1 0x10
      - series: vrampool_device_info{instance="box",UUID="A",gpu="3"}
        values: 1x10
      - series: vrampool_device_health{instance="box",UUID="B",health="ok"}
        values: 1 1 1 0 1x10
      - series: vrampool_device_health{instance="box",UUID="B",health="lost"}
        values: 0x10
    alert_rule_test:
      - { alertname: VrampoolDeviceUnhealthy, eval_time: 2m, exp_alerts: [] }
      - alertname: VrampoolDeviceUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: box, UUID: A, health: ok }
            exp_annotations:
              summary: "The driver or the state folder is in trouble for GPU 3, A on box."
              description: "See `vrampool status`, `nvidia-smi` and the Xid lines of `dmesg`."

  - name: A full pool alerts, and one that is full of idle chunks does not
    interval: 1m
    input_series:
      - series: vrampool_device_capacity_bytes{instance="box",UUID="A"}
        values: 100x20
      - series: vrampool_device_held_bytes{instance="box",UUID="A"}
        values: 88x20
      - series: vrampool_device_idle_bytes{instance="box",UUID="A"}
        values: 0x20
      - series: vrampool_device_named_bytes{instance="box",UUID="A"}
        values: 10x20
      - series: vrampool_device_capacity_bytes{instance="box",UUID="B"}
        values: 100x20
      - series: vrampool_device_held_bytes{instance="box",UUID="B"}
        values: 100x20
      - series: vrampool_device_idle_bytes{instance="box",UUID="B"}
        values: 30x20
      - series: vrampool_device_named_bytes{instance="box",UUID="B"}
        values: 0x20
    alert_rule_test:
      - { alertname: VrampoolNearlyFull, eval_time: 14m, exp_alerts: [] }
      - alertname: VrampoolNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: box, UUID: A }
            exp_annotations:
              summary: "The pool of A on box is 98% full."
              description: "The next job to grow will wait or fail. `vrampool status` shows who holds what."

  - name: Fragmentation alerts only when it is both a large share and many bytes
    interval: 1m
    input_series:
      - series: vrampool_job_fragmentation_ratio{user="u1",job_name="wasteful",UUID="A"}
        values: 0.4x40
      - series: vrampool_job_rounding_bytes{user="u1",job_name="wasteful",UUID="A"}
        values: 0x40
      - series: vrampool_job_trapped_bytes{user="u1",job_name="wasteful",UUID="A"}
        values: 4294967296x40
      - series: vrampool_job_fragmentation_ratio{user="u1",job_name="tiny",UUID="A"}
        values: 0.9x40
      - series: vrampool_job_rounding_bytes{user="u1",job_name="tiny",UUID="A"}
        values: 512x40
      - series: vrampool_job_trapped_bytes{user="u1",job_name="tiny",UUID="A"}
        values: 2000000x40
      - series: vrampool_job_fragmentation_ratio{user="u1",job_name="huge",UUID="A"}
        values: 0.05x40
      - series: vrampool_job_rounding_bytes{user="u1",job_name="huge",UUID="A"}
        values: 0x40
      - series: vrampool_job_trapped_bytes{user="u1",job_name="huge",UUID="A"}
        values: 4294967296x40
    alert_rule_test:
      - { alertname: VrampoolHighFragmentation, eval_time: 29m, exp_alerts: [] }
      - alertname: VrampoolHighFragmentation
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, user: u1, job_name: wasteful, UUID: A }
            exp_annotations:
              summary: "Job wasteful of u1 wastes 40% of what it holds on A."
              description: "Long-lived blocks are scattered among freed ones. Allocate them before the first step."

  - name: A job that keeps waiting alerts, and one that waited once does not
    interval: 1m
    input_series:
      - series: vrampool_job_wait_seconds_total{user="u1",job_name="starved",UUID="A"}
        values: 0+30x30
      - series: vrampool_job_wait_seconds_total{user="u1",job_name="once",UUID="A"}
        values: 0x20 40x10
    alert_rule_test:
      - { alertname: VrampoolLongWaits, eval_time: 10m, exp_alerts: [] }
      - alertname: VrampoolLongWaits
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, user: u1, job_name: starved, UUID: A }
            exp_annotations:
              summary: "Job starved of u1 waits for memory 50% of the time."
              description: "Give it a guarantee, or let the jobs on that GPU take turns with --peak."

  - name: A job that is queued for half an hour alerts, and one that takes turns does not
    interval: 1m
    input_series:
      - series: vrampool_job_blocked_seconds{user="u1",job_name="surplus"}
        values: 0+60x40
      - series: vrampool_job_blocked_seconds{user="u1",job_name="turns"}
        values: 6x40
    alert_rule_test:
      - { alertname: VrampoolJobBlocked, eval_time: 30m, exp_alerts: [] }
      - alertname: VrampoolJobBlocked
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, user: u1, job_name: surplus }
            exp_annotations:
              summary: "Job surplus of u1 has been blocked for 31m 0s."
              description: "`vrampool status` names what it waits for."

  - name: A queue that stands still alerts after an hour, and one that moves after a day
    interval: 1m
    input_series:
      - series: vrampool_queue_longest_wait_seconds{instance="stuck",user="u1",reason="room"}
        values: 0+60x70 stale
      - series: vrampool_queue_placed_total{instance="stuck"}
        values: 5x1500
      - series: vrampool_queue_longest_wait_seconds{instance="sweep",user="u2",reason="room"}
        values: 0+60x1500
      - series: vrampool_queue_longest_wait_seconds{instance="sweep",user="u2",reason="order"}
        values: 0+30x1500
      - series: vrampool_queue_placed_total{instance="sweep"}
        values: 0+1x1500
    alert_rule_test:
      - { alertname: VrampoolLongQueue, eval_time: 1h, exp_alerts: [] }
      - alertname: VrampoolLongQueue
        eval_time: 1h1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: stuck, user: u1 }
            exp_annotations:
              summary: "A job of u1 has queued for GPUs on stuck for 1h 1m 0s."
              description: "`vrampool status` shows the queue, and who is in its way."
      - { alertname: VrampoolLongQueue, eval_time: 24h, exp_alerts: [] }
      - alertname: VrampoolLongQueue
        eval_time: 24h1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: sweep, user: u2 }
            exp_annotations:
              summary: "A job of u2 has queued for GPUs on sweep for 1d 0h 1m 0s."
              description: "`vrampool status` shows the queue, and who is in its way."

  - name: A new failure alerts, and an old one or a restart does not
    interval: 1m
    input_series:
      - series: vrampool_device_failures_total{instance="box",UUID="A",cause="timeout"}
        values: 0x4 1x10
      - series: vrampool_device_failures_total{instance="box",UUID="A",cause="limit"}
        values: 7x3 0x10
    alert_rule_test:
      - { alertname: VrampoolFailures, eval_time: 4m, exp_alerts: [] }
      - alertname: VrampoolFailures
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: box, UUID: A, cause: timeout }
            exp_annotations:
              summary: "Requests for A on box were refused, and their program did not recover: timeout."
              description: "`vrampool why` shows who asked, and who held the memory."

  - name: A client that keeps ignoring reclaim alerts, and a late one does not
    interval: 1m
    input_series:
      - series: vrampool_job_clients_ignoring_reclaim{user="u1",job_name="stopped"}
        values: 1x10
      - series: vrampool_job_clients_ignoring_reclaim{user="u1",job_name="late"}
        values: 0x3 1 1 0x5
    alert_rule_test:
      - { alertname: VrampoolReclaimIgnored, eval_time: 4m, exp_alerts: [] }
      - alertname: VrampoolReclaimIgnored
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, user: u1, job_name: stopped }
            exp_annotations:
              summary: "Job stopped of u1 does not give back its idle chunks."
              description: "Its process may be stopped or hung. `vrampool status` gives the pid."

  - name: A job that sits on memory for hours alerts, and a busy or small one does not
    interval: 1m
    input_series:
      - series: vrampool_job_held_bytes{user="u1",job_name="notebook",UUID="A"}
        values: 1073741824x250
      - series: vrampool_job_held_bytes{user="u1",job_name="notebook",UUID="B"}
        values: 1073741824x250
      - series: vrampool_job_inactive_seconds{user="u1",job_name="notebook"}
        values: 0+60x250
      - series: vrampool_job_held_bytes{user="u1",job_name="busy",UUID="A"}
        values: 8589934592x250
      - series: vrampool_job_inactive_seconds{user="u1",job_name="busy"}
        values: 1x250
      - series: vrampool_job_held_bytes{user="u1",job_name="small",UUID="A"}
        values: 2097152x250
      - series: vrampool_job_inactive_seconds{user="u1",job_name="small"}
        values: 0+60x250
    alert_rule_test:
      - { alertname: VrampoolInactiveJob, eval_time: 4h, exp_alerts: [] }
      - alertname: VrampoolInactiveJob
        eval_time: 4h1m
        exp_alerts:
          - exp_labels: { severity: info, user: u1, job_name: notebook }
            exp_annotations:
              summary: "Job notebook of u1 holds 2GiB and has done nothing for 4 hours."
              description: "It may be a forgotten notebook. Ask its owner."
