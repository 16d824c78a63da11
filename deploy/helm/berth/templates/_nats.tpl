{{/* The bundled servers' configuration. The variables come from the pod's environment. */}}
{{- define "berth.natsConfig" -}}
server_name: $SERVER_NAME
port: 4222
http_port: 8222
max_payload: 8388608
jetstream {
  store_dir: /data
  sync_interval: always
}
{{- if .Values.nats.tlsSecret }}
tls {
  cert_file: /etc/nats-tls/tls.crt
  key_file: /etc/nats-tls/tls.key
}
{{- end }}
cluster {
  name: berth
  port: 6222
  # Clients reconnect through the Service: a pod's address is in no certificate, and means nothing outside.
  no_advertise: true
  authorization {
    user: route
    password: $ROUTE_PASSWORD
  }
  routes: [
    {{- range until (int .Values.nats.replicas) }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
  {{- if .Values.nats.tlsSecret }}
  tls {
    cert_file: /etc/nats-tls/tls.crt
    key_file: /etc/nats-tls/tls.key
    ca_file: /etc/nats-tls/ca.crt
  }
  {{- end }}
}
include accounts.conf
{{- end }}
