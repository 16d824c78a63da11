#!/bin/sh
# An admission webhook that refuses everything. It runs in a pod, with the node's own openssl.
mkfifo /tmp/answers
exec 3<>/tmp/answers
chroot /node openssl s_server -quiet -accept 8443 -cert /mnt/tls.crt -key /mnt/tls.key <&3 | while read -r line; do
  case $line in
    *'"request":{"uid":"'*)
      uid=${line#*'"request":{"uid":"'}
      body='{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"'${uid%%\"*}'",'
      body=$body'"allowed":false,"status":{"message":"refused by a pod"}}}'
      printf 'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' "${#body}" "$body" >&3
      ;;
  esac
done
