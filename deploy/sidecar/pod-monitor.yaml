# Has the Prometheus Operator scrape the sidecars of this namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: cuda-exporter-sidecars
spec:
  selector:
    matchLabels:
      cuda-exporter: sidecar
  podMetricsEndpoints:
    - port: cuda-metrics
      relabelings:
        # The dashboards and alerts take the host from `instance`.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
