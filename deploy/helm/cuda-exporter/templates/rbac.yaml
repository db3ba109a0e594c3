{{- if and .Values.rbac.create (include "cuda-exporter.workloads" .) }}
{{- /* Releases in different namespaces may have the same name. */}}
{{- $name := printf "%s:%s" .Release.Namespace (include "cuda-exporter.fullname" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "cuda-exporter.labels" (list . dict) | nindent 4 }}
rules:
  # A cgroup gives only a pod's UID.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if .Values.workloads.allocation.enabled }}
  # A DRA claim gives only a device's name.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "cuda-exporter.labels" (list . dict) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cuda-exporter.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
