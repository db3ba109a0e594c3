{{- if .Values.prometheusRule.enabled }}
{{- $groups := (.Files.Get "files/rules.yaml" | fromYaml).groups }}
{{- if not $groups }}
{{- fail "files/rules.yaml has no rules; it is a symbolic link, so use the chart from a whole checkout or from `helm package`" }}
{{- end }}
{{- $disabled := .Values.prometheusRule.disabledAlerts }}
{{- $unknown := $disabled }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- $unknown = without $unknown .alert }}
{{- if not (has (.alert | default "") $disabled) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.disabledAlerts: there is no alert named %s" (first .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cuda-exporter.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
