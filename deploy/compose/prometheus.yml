rule_files: [retry-exporter.rules.yml]

scrape_configs:
  - job_name: retry-exporter
    # The storm alert looks at 15 s, so a longer interval pages later.
    scrape_interval: 5s
    static_configs:
      - targets: ["exporter:10183"]
        labels: {pop: local}
