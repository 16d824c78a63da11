apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-install}
spec:
  completions: 2
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - {name: proxy, image: shop.invalid/proxy, restartPolicy: Always}
      containers:
        - {name: migrate, image: shop.invalid/migrate}
      volumes:
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources: {requests: {storage: 1Gi}}
