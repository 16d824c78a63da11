{{- if not .Values.onlyGroup }}
{{- $rules := .Files.Get "files/watcher-rules.yaml" | fromYaml }}
{{- $here := "" }}
{{- range $plane, $entry := .Values.planes }}
{{- $settings := mergeOverwrite (deepCopy $.Values.common) (deepCopy $.Values.watcher) ($entry | default dict) }}
{{- $args := list "watcher" (print "--plane=" $plane) (print "--stream-replicas=" $.Values.streamReplicas) }}
{{- $self := dict "root" $ "role" (print "watcher-" $plane) "settings" $settings "args" $args }}
{{- $_ := set $self (ternary "token" "kubeconfig" ($settings.inCluster | default false)) true }}
{{- include "berth.service" $self }}
{{- if $settings.inCluster }}
{{- if $here }}
{{- fail (printf "the planes %s and %s are both inCluster, and one API server can be only one plane" $here $plane) }}
{{- end }}
{{- $here = $plane }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" $self }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
rules: {{- ternary $rules.platform $rules.tenant (eq $plane "platform") | toYaml | nindent 2 }}
{{- include "berth.binding" (merge (dict "clusterRole" (include "berth.clusterName" $self) "suffix" "") $self) }}
{{- include "berth.binding" (merge (dict "clusterRole" "berth:bus-users" "suffix" ":bus-users") $self) }}
{{- $namespaces := dict "private-credentials" "berth-credentials" }}
{{- if eq $plane "platform" }}
{{- $_ := set $namespaces "audit-archive" "berth-system" }}
{{- end }}
{{- range $role, $namespace := $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "berth.clusterName" $self }}:{{ $role }}
  namespace: {{ $namespace }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:{{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" $self }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
