# Clusters through Cluster API (v1beta2), from a ClusterClass.
#
# The management cluster needs the feature gate ClusterTopology, and the namespace berth-clusters with the ClusterClass
# `standard`, which has the worker class `default-worker`. Add topology.variables if yours requires any. Berth installs
# no CNI, and a cluster counts as ready when its API server answers, which is before its nodes are.
#
# In the platform plane, with a kubeconfig that has inline credentials:
#
#   kubectl -n berth-system create secret generic cluster-api --from-file=kubeconfig=management.kubeconfig
#
# Not run against Cluster API. Checked against these pages of github.com/kubernetes-sigs/cluster-api:
#   api/core/v1beta2/cluster_types.go                              the Cluster's fields
#   docs/book/src/developer/providers/contracts/control-plane.md   the Secret's name and key
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: cluster-api
spec:
  manifest:
    managementSecretRef:
      namespace: berth-system
      name: cluster-api
    # ${NAME} may start with a digit, and an infrastructure provider may name things after it that cannot.
    objects:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        metadata:
          namespace: berth-clusters
          name: b-${NAME}
        spec:
          clusterNetwork:
            pods:
              cidrBlocks: [192.168.0.0/16]
          topology:
            classRef:
              name: ${class}
            version: v${VERSION}
            controlPlane:
              replicas: ${{controlPlanes}}
            workers:
              machineDeployments:
                - class: default-worker
                  name: workers
                  replicas: ${{workers}}
    kubeconfigSecret:
      namespace: berth-clusters
      name: b-${NAME}-kubeconfig
      key: value
  # List the versions that you have machine images for.
  profiles:
    - name: capi-small
      versions: [1.34.3]
      parameters: {class: standard, controlPlanes: 1, workers: 1}
    - name: capi-large
      versions: [1.34.3]
      parameters: {class: standard, controlPlanes: 3, workers: 5}
