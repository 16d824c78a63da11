# Control planes as pods in a management cluster, through Kamaji. They have no nodes until you join some.
#
# The management cluster needs the namespace berth-clusters, the DataStore `default`, and LoadBalancer addresses that
# both Berth's workers and its users reach.
#
# In the platform plane, with a kubeconfig that has inline credentials:
#
#   kubectl -n berth-system create secret generic kamaji --from-file=kubeconfig=management.kubeconfig
#
# Not run against Kamaji. Checked against these pages of github.com/clastix/kamaji:
#   api/v1alpha1/tenantcontrolplane_types.go         the TenantControlPlane's fields
#   docs/content/getting-started/kamaji-generic.md   the same, and the Secret's name and key
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: kamaji
spec:
  manifest:
    managementSecretRef:
      namespace: berth-system
      name: kamaji
    # ${NAME} may start with a digit, and the Service that Kamaji names after this object may not.
    objects:
      - apiVersion: kamaji.clastix.io/v1alpha1
        kind: TenantControlPlane
        metadata:
          namespace: berth-clusters
          name: b-${NAME}
        spec:
          dataStore: ${dataStore}
          controlPlane:
            deployment:
              replicas: ${{replicas}}
            service:
              serviceType: LoadBalancer
          kubernetes:
            version: v${VERSION}
            kubelet:
              preferredAddressTypes: [InternalIP, Hostname]
          networkProfile:
            port: 6443
          addons:
            coreDNS: {}
            kubeProxy: {}
    kubeconfigSecret:
      namespace: berth-clusters
      name: b-${NAME}-admin-kubeconfig
      key: admin.conf
  # List versions that your release of Kamaji supports.
  profiles:
    - name: kamaji-small
      versions: [1.34.3]
      parameters: {dataStore: default, replicas: 1}
    - name: kamaji-ha
      versions: [1.34.3]
      parameters: {dataStore: default, replicas: 3}
