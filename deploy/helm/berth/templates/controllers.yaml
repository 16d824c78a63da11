{{- if not .Values.onlyGroup }}
{{- range $role, $entry := dict "scheduler" .Values.scheduler "access-granter" .Values.accessGranter "tenancy" .Values.tenancy }}
{{- $settings := mergeOverwrite (deepCopy $.Values.common) ($entry | default dict) }}
{{- include "berth.service" (dict "root" $ "role" $role "settings" $settings "args" (list $role)) }}
{{- end }}
{{- end }}
