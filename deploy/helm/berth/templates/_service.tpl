{{/*
One role's service account, Deployment and disruption budget. Takes root, role, settings and args, and optionally
token (mount the service account's), kubeconfig (mount the Secret's), worker and serves (views,
which has a certificate in place of a bus context).
*/}}
{{- define "berth.service" }}
{{- $values := .root.Values }}
{{- $settings := .settings }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
  {{- with $settings.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ .token | default false }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  {{- if not (and .worker $settings.autoscaling.enabled) }}
  replicas: {{ int $settings.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" . | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" }}
      annotations: {{- mergeOverwrite $scrape ($settings.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "berth.pod" . | nindent 6 }}
      {{- include "berth.affinity" . | nindent 6 }}
      {{- if .worker }}
      # The pause container then reaps what driver programs leave behind.
      shareProcessNamespace: true
      {{- end }}
      containers:
        - name: {{ first .args }}
          image: {{ $settings.image | default $values.image | quote }}
          imagePullPolicy: {{ $values.imagePullPolicy }}
          args:
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
            {{- if .kubeconfig }}
            - --kubeconfig=/etc/berth/kubeconfig
            {{- end }}
            {{- if not .serves }}
            - --bus=/etc/berth/bus.json
            {{- end }}
            - --health=0.0.0.0:8080
            - --log-format={{ $values.log.format }}
            - --log-level={{ $values.log.level }}
            {{- range $settings.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $settings.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, containerPort: 8080}
            {{- if .serves }}
            - {name: https, containerPort: 8443}
            {{- end }}
          {{- if .serves }}
          # The Service goes on sending calls to a deleted pod until kube-proxy has heard of the deletion.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          # A slow start on a busy node must not count against the liveness probe.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{- toYaml $settings.resources | nindent 12 }}
          {{- include "berth.containerSecurity" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /etc/berth, readOnly: true}
            {{- if .worker }}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- if $settings.driversConfigMap }}
            - {name: drivers, mountPath: /var/lib/berth/drivers, readOnly: true}
            {{- end }}
      volumes:
        - name: credentials
          secret:
            secretName: {{ include "berth.name" . }}
            defaultMode: 288 # 0440
            items:
              {{- if .serves }}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              {{- else }}
              - {key: bus.json, path: bus.json}
              {{- end }}
              {{- if or .kubeconfig (and .serves (not .token)) }}
              - {key: kubeconfig, path: kubeconfig}
              {{- end }}
        {{- if .worker }}
        - name: tmp
          emptyDir: {}
        {{- end }}
        {{- with $settings.driversConfigMap }}
        - name: drivers
          configMap:
            name: {{ quote . }}
            defaultMode: 365 # 0555
        {{- end }}
{{- include "berth.budget" . }}
{{- end }}
