# A space for the account of examples/tenancy.yaml. It needs a cluster with the label berth.dev/spaces=true.
apiVersion: tenancy.kiosk.sh/v1alpha1
kind: Space
metadata: {name: web}
spec: {account: shop}
