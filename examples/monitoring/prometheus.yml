# Scrapes tfsync with the token of `viewer.hcl`, which can read and nothing else.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tfsync
    authorization:
      credentials_file: prometheus.token
    static_configs:
      - targets: ["127.0.0.1:8558"]
