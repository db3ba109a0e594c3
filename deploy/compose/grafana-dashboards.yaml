apiVersion: 1
providers:
  - name: cuda-exporter
    type: file
    options:
      path: /etc/grafana/dashboards
