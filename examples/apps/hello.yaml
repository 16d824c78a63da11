# A web page, for a cluster with a node. Apply it with the cluster's kubeconfig, not with `berth publish`.
#
# The purpose dev publishes the node's port 30080, and the ClusterRequest's status.endpoints has its address.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1.37
          command: [sh, -c, 'echo "Hello from $HOSTNAME" >/tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          securityContext: {runAsUser: 65534}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  type: NodePort
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: 8080, nodePort: 30080}
