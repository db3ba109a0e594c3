{{- with include "cuda-exporter.webConfig" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "cuda-exporter.fullname" $ }}-web-config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "cuda-exporter.labels" (list $ dict) | nindent 4 }}
data:
  config.yaml: {{ b64enc . }}
{{- end }}
