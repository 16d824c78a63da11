{{- if and .Values.views.enabled (not .Values.onlyGroup) }}
{{- $settings := mergeOverwrite (deepCopy .Values.common) (deepCopy .Values.views) }}
{{- $args := list "views" "--listen=0.0.0.0:8443" "--credentials=/etc/berth" }}
{{- $self := dict "root" $ "role" "views" "settings" $settings "args" $args "serves" true "token" $settings.inCluster }}
{{- include "berth.service" $self }}
{{- if $settings.inCluster }}
{{- include "berth.binding" (merge (dict "clusterRole" "berth:views" "suffix" "") $self) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
  {{- with $settings.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $settings.service.type }}
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
