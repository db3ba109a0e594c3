{{/* The least access that the chosen options need. */}}

{{- define "cuda-exporter.podSecurityContext" -}}
{{- /* Only root may open the kubelet's socket. */}}
{{- $root := .Values.workloads.allocation.enabled -}}
runAsNonRoot: {{ not $root }}
runAsUser: {{ ternary 0 65532 $root }}
runAsGroup: 65532
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "cuda-exporter.securityContext" -}}
{{- /* Kubernetes holds that SYS_ADMIN and privileged both allow escalation. */ -}}
allowPrivilegeEscalation: {{ or .Values.mig.enabled .Values.securityContext.privileged false }}
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
  {{- if .Values.mig.enabled }}
  add: [SYS_ADMIN]
  {{- end }}
{{- end }}
