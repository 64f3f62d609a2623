# A whole config for a Prometheus on the GPU machine itself. For a fleet, add this job to your own.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: vrampool
    static_configs:
      - targets: ["127.0.0.1:9477"]
