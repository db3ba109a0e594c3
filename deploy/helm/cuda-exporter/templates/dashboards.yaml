{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cuda-exporter.fullname" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "cuda-exporter.labels" (list $ $.Values.dashboards.labels) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* Grafana's sidecar puts every chart's files in one folder. */}}
  cuda-exporter-{{ base $path }}: {{ $.Files.Get $path | quote }}
{{- else }}
{{- fail "files/dashboards has no dashboards; it is a symbolic link, so use the chart from a whole checkout or from `helm package`" }}
{{- end }}
{{- end }}
