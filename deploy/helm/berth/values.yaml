# Each role mounts the Secret <release>-<role>, made from services/<role>/ in the state folder. See docs/guides/helm.md.

# None is published: build it from deploy/Dockerfile.
image: berth:local
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Leaves out runAsUser, runAsGroup and fsGroup, for a cluster that assigns them itself, such as OpenShift.
omitUserIds: false

log:
  format: text # or json
  level: info

# How many NATS servers keep each stream.
streamReplicas: 3

# Names an entry of providers. The release then holds that group's workers and nothing else.
onlyGroup: ""

# One watcher for each. An entry may also override any key of `watcher`.
planes:
  platform:
    # The plane is the cluster that the chart is installed in, so the watcher uses its pod's service account.
    inCluster: false

# One Deployment of workers for each group. An entry may override any key of `provider`.
providers:
  default: {}

# For every service. `watcher`, `scheduler`, `accessGranter`, `tenancy`, `views` and `provider` may each override any key.
common:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  env: []
  podAnnotations: {}
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

watcher: {}
scheduler: {}
accessGranter: {}
tenancy: {}

# The aggregated API for spaces. It needs `berth plane add platform --views HOST`.
views:
  enabled: true
  # The platform plane is this cluster, so views uses its pod's service account in place of the Secret's kubeconfig.
  inCluster: false
  # The platform plane's API server must reach this Service.
  service:
    type: ClusterIP
    annotations: {}

provider:
  concurrency: 4
  # Replaces `image`, for workers whose drivers need more programs.
  image: ""
  # A ConfigMap of programs for the exec driver.
  driversConfigMap: ""
  # Makes the workers cluster-admin of the cluster that they run in, for import.ownCredentials.
  ownCredentials: false
  # The URL under which users reach that cluster.
  ownServer: ""
  # Needs an adapter that serves berth_provider_backlog as an external metric.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    backlogPerWorker: 4
    scaleDownAfterSeconds: 600

nats:
  enabled: true
  # With its registry, because CRI-O refuses a short name that several registries could have.
  image: docker.io/library/nats:2.15.1
  replicas: 3
  # A Secret with tls.crt, tls.key and ca.crt. It turns TLS on for clients and routes.
  tlsSecret: ""
  # required: one server to a node. preferred: also fits a cluster with fewer nodes than servers.
  antiAffinity: required
  storage:
    size: 10Gi
    className: ""
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
