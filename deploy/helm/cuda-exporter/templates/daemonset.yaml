{{- $webConfig := include "cuda-exporter.webConfig" . }}
{{- $workloads := include "cuda-exporter.workloads" . }}
{{- $allocation := .Values.workloads.allocation }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cuda-exporter.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cuda-exporter.selectorLabels" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy:
    {{- toYaml (ternary (pick . "type") . (eq .type "OnDelete")) | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "cuda-exporter.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if $webConfig }}
      {{- $_ := set $annotations "checksum/web-config" (sha256sum $webConfig) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "cuda-exporter.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ not (empty $workloads) }}
      # A Service's variables would share the prefix of the exporter's own.
      enableServiceLinks: false
      {{- if .Values.workloads.observed.enabled }}
      hostPID: true
      {{- end }}
      {{- range $key := list "runtimeClassName" "priorityClassName" "imagePullSecrets" "tolerations" "nodeSelector" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not (or .Values.nodeSelector .Values.affinity) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range list
                "nvidia.com/gpu.present"
                "feature.node.kubernetes.io/pci-10de.present"
                "feature.node.kubernetes.io/pci-0300_10de.present"
                "feature.node.kubernetes.io/pci-0302_10de.present"
              }}
              - matchExpressions:
                  - {key: {{ . }}, operator: In, values: ["true"]}
              {{- end }}
      {{- end }}
      securityContext:
        {{- $needed := include "cuda-exporter.podSecurityContext" . | fromYaml }}
        {{- include "cuda-exporter.overridden" (list $needed .Values.podSecurityContext) | nindent 8 }}
      containers:
        - name: cuda-exporter
          {{- with .Values.image }}
          {{- $version := ternary (printf ":%s" (.tag | default $.Chart.AppVersion)) (printf "@%s" .digest) (empty .digest) }}
          image: {{ print .repository $version | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          {{- with .Values.extraArgs }}
          args:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # Variables, so that `healthcheck` and `doctor` in this container get the same settings.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.visibleDevices }}
            - name: NVIDIA_VISIBLE_DEVICES
              value: {{ quote . }}
            {{- end }}
            {{- if .Values.mig.enabled }}
            - name: NVIDIA_MIG_MONITOR_DEVICES
              value: all
            {{- end }}
            - name: CUDA_EXPORTER_WEB_LISTEN_ADDRESS
              value: ":{{ .Values.port }}"
            {{- if $webConfig }}
            - name: CUDA_EXPORTER_WEB_CONFIG_FILE
              value: /etc/cuda-exporter/web/config.yaml
            {{- end }}
            {{- with .Values.compat }}
            - name: CUDA_EXPORTER_COMPAT
              value: {{ join "," . }}
            {{- end }}
            {{- if $workloads }}
            - name: CUDA_EXPORTER_COLLECTOR_WORKLOAD
              value: "true"
            {{- end }}
            {{- if $allocation.enabled }}
            - name: CUDA_EXPORTER_KUBELET_SOCKET
              value: {{ printf "/run/pod-resources/%s" (base $allocation.kubeletSocket) | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
              {{- if .Values.hostPort }}
              hostPort: {{ .Values.port }}
              {{- end }}
          {{- range $probe, $path := dict "livenessProbe" "/-/healthy" "readinessProbe" "/-/ready" }}
          {{ $probe }}:
            {{- if $.Values.tls.requireClientCertificate }}
            # The kubelet has no certificate to offer.
            exec:
              command: [/usr/local/bin/cuda-exporter, healthcheck]
            {{- else }}
            httpGet:
              path: {{ $path }}
              port: metrics
              scheme: {{ ternary "HTTP" "HTTPS" (empty $.Values.tls.secretName) }}
            {{- end }}
            timeoutSeconds: 10
            periodSeconds: {{ ternary 30 10 (eq $probe "livenessProbe") }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- $needed := include "cuda-exporter.securityContext" . | fromYaml }}
            {{- include "cuda-exporter.overridden" (list $needed .Values.securityContext) | nindent 12 }}
          {{- if or $webConfig $allocation.enabled .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $webConfig }}
            - {name: web-config, mountPath: /etc/cuda-exporter/web, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/cuda-exporter/tls, readOnly: true}
            {{- end }}
            {{- if $allocation.enabled }}
            - {name: pod-resources, mountPath: /run/pod-resources, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $webConfig $allocation.enabled .Values.extraVolumes }}
      volumes:
        {{- if $webConfig }}
        - name: web-config
          secret:
            secretName: {{ include "cuda-exporter.fullname" . }}-web-config
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- if $allocation.enabled }}
        # The folder, since the kubelet makes a new socket each time it starts.
        - name: pod-resources
          hostPath:
            path: {{ dir $allocation.kubeletSocket | quote }}
            type: Directory
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
