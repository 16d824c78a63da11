# Puts a namespace and a PriorityClass on every cluster that takes spaces.
apiVersion: berth.dev/v1alpha1
kind: Bundle
metadata: {name: basics}
spec:
  clusters:
    matchLabels: {berth.dev/spaces: "true"}
  manifests:
    - apiVersion: v1
      kind: Namespace
      metadata: {name: monitoring}
    - apiVersion: scheduling.k8s.io/v1
      kind: PriorityClass
      metadata: {name: batch}
      value: -10
