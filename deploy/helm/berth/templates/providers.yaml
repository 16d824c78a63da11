{{- $groups := .Values.providers }}
{{- with .Values.onlyGroup }}
{{- if not (hasKey $groups .) }}
{{- fail (printf "onlyGroup is %s, and providers has no such entry" .) }}
{{- end }}
{{- $groups = pick $groups . }}
{{- end }}
{{- range $group, $entry := $groups }}
{{- $settings := mergeOverwrite (deepCopy $.Values.common) (deepCopy $.Values.provider) ($entry | default dict) }}
{{- $args := list "provider" (print "--group=" $group) (print "--concurrency=" $settings.concurrency) }}
{{- with $settings.ownServer }}
{{- $args = append $args (print "--own-server=" .) }}
{{- end }}
{{- $self := dict "root" $ "role" (print "provider-" $group) "settings" $settings "args" $args "worker" true "token" $settings.ownCredentials }}
{{- include "berth.service" $self }}
{{- if $settings.ownCredentials }}
{{- include "berth.binding" (merge (dict "clusterRole" "cluster-admin" "suffix" "") $self) }}
{{- end }}
{{- if $settings.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "berth.name" $self }}}
  minReplicas: {{ $settings.autoscaling.minReplicas }}
  maxReplicas: {{ $settings.autoscaling.maxReplicas }}
  metrics:
    # Every worker reports the whole group's backlog. As a Pods metric it would be multiplied by their number.
    - type: External
      external:
        metric:
          name: berth_provider_backlog
          selector:
            matchLabels:
              app_kubernetes_io_instance: {{ $.Release.Name | quote }}
              app_kubernetes_io_component: {{ $self.role }}
        target:
          type: AverageValue
          averageValue: {{ quote $settings.autoscaling.backlogPerWorker }}
  behavior:
    # The backlog is zero while workers are still busy with what they took.
    scaleDown:
      stabilizationWindowSeconds: {{ $settings.autoscaling.scaleDownAfterSeconds }}
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
{{- end }}
{{- end }}
