# The server and its dashboard. It starts once it has a key: see docs/reference/deployment.md.
# The ports are published on this host's loopback, unless CHECKREIN_BIND names another address.
name: checkrein

# A variable with no value is passed on from the shell or from .env, and only if it is set there.
x-providers: &providers
  OPENAI_API_KEY:
  OPENAI_BASE_URL:
  ANTHROPIC_API_KEY:
  ANTHROPIC_BASE_URL:

services:
  checkrein:
    build: .
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - ${CHECKREIN_BIND:-127.0.0.1}:4317:4317
      - ${CHECKREIN_BIND:-127.0.0.1}:4318:4318
      - ${CHECKREIN_BIND:-127.0.0.1}:8501:8501
    environment:
      <<: *providers
      CHECKREIN_DASHBOARD_URL:
      CHECKREIN_TLS_CERT:
      CHECKREIN_TLS_KEY:
      CHECKREIN_SIGN_IN__CLIENT_SECRET:
      CHECKREIN_STORE:
      CHECKREIN_TARGETS:
      CHECKREIN_PRICES:
      CHECKREIN_JUDGE__MODEL:
      CHECKREIN_JUDGE__PARAMS:
      CHECKREIN_JUDGE__LIVE__RUBRICS:
      CHECKREIN_JUDGE__LIVE__SAMPLE:
      CHECKREIN_JUDGE__LIVE__DAILY_USD:
      CHECKREIN_JUDGE__LIVE__WHERE:
    volumes:
      - data:/data

  worker:
    profiles: [worker]
    build: .
    command: worker
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck: { disable: true }
    working_dir: /app
    environment:
      <<: *providers
      CHECKREIN_URL: http://checkrein:4318
      CHECKREIN_API_KEY: ${CHECKREIN_WORK_KEY:-}
      CHECKREIN_TARGETS:
    volumes:
      - ${CHECKREIN_APP:-./app}:/app:ro

  clickhouse:
    profiles: [clickhouse]
    image: clickhouse/clickhouse-server:26.11.2.4
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: checkrein
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:-}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v2.42.0
    restart: unless-stopped
    configs:
      - { source: prometheus, target: /etc/prometheus/prometheus.yml }
      - { source: alerts, target: /etc/prometheus/alerts.yml }
    secrets: [read_key]
    volumes:
      - prometheus:/prometheus

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    configs:
      - { source: grafana_source, target: /etc/grafana/provisioning/datasources/prometheus.yml }
      - { source: grafana_provider, target: /etc/grafana/provisioning/dashboards/checkrein.yml }
      - { source: grafana_dashboard, target: /etc/grafana/dashboards/checkrein.json }
    volumes:
      - grafana:/var/lib/grafana

configs:
  prometheus:
    content: |
      rule_files: [alerts.yml]
      scrape_configs:
        - job_name: checkrein
          scrape_interval: 15s
          authorization: {credentials_file: /run/secrets/read_key}
          static_configs: [{targets: ["checkrein:4318"]}]
  alerts:
    file: deploy/alerts.yml
  grafana_source:
    content: |
      apiVersion: 1
      datasources: [{name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}]
  grafana_provider:
    content: |
      apiVersion: 1
      providers: [{name: checkrein, type: file, options: {path: /etc/grafana/dashboards}}]
  grafana_dashboard:
    file: deploy/grafana-dashboard.json

secrets:
  read_key:
    environment: CHECKREIN_READ_KEY

volumes:
  data:
  clickhouse:
  prometheus:
  grafana:
