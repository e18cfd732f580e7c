rule_files: [alerts.yml]
scrape_configs:
  - job_name: checkrein
    scrape_interval: 15s
    # For a server that asks for keys, name a file that holds one with the read scope:
    # authorization: {credentials_file: checkrein.key}
    static_configs:
      - targets: ["127.0.0.1:4318"]
