{{- if and .Values.nats.enabled (not .Values.onlyGroup) }}
{{- $nats := .Values.nats }}
{{- if gt (int .Values.streamReplicas) (int $nats.replicas) }}
{{- fail "streamReplicas is above nats.replicas" }}
{{- end }}
{{- $self := dict "root" . "role" "nats" "settings" $nats "strict" (eq $nats.antiAffinity "required") }}
{{- $name := include "berth.name" $self }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" $self | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" $self | nindent 2 }}
data:
  nats.conf: |
    {{- include "berth.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" $self | nindent 2 }}
  {{- with $nats.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $nats.service.type }}
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-routes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" $self | nindent 4 }}
spec:
  clusterIP: None
  # A server becomes ready only after it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "berth.selector" $self | nindent 4 }}
  ports:
    - {name: routes, port: 6222, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "berth.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $nats.replicas }}
  serviceName: {{ $name }}-routes
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "berth.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" $self | nindent 8 }}
      annotations:
        checksum/config: {{ include "berth.natsConfig" . | sha256sum | quote }}
    spec:
      {{- include "berth.pod" $self | nindent 6 }}
      {{- include "berth.affinity" $self | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          args: [--config=/etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: SECRET
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: route-password}
            # NATS parses a variable's value, hence the inner quotes. It expands none inside a URL, so the kubelet does.
            - {name: SERVER_NAME, value: '"$(POD_NAME)"'}
            - {name: ROUTE_PASSWORD, value: '"$(SECRET)"'}
            {{- range until (int $nats.replicas) }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(SECRET)@{{ $name }}-{{ . }}.{{ $name }}-routes.{{ $.Release.Namespace }}.svc:6222"'
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Passes once this server's streams have caught up, so a rollout never takes two copies away.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $nats.resources | nindent 12 }}
          {{- include "berth.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if $nats.tlsSecret }}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: {{ $name }}}
              - secret:
                  name: {{ $name }}
                  items:
                    - {key: accounts.conf, path: accounts.conf}
        {{- with $nats.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $nats.storage.size }}
{{- include "berth.budget" $self }}
{{- end }}
