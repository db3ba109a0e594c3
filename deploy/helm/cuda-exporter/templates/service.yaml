{{- if .Values.service.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "cuda-exporter.metadata" (list . .Values.service.labels) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "cuda-exporter.selectorLabels" . | nindent 4 }}
  ports:
    - name: {{ .Values.service.portName | quote }}
      port: {{ .Values.port }}
      targetPort: metrics
{{- end }}
