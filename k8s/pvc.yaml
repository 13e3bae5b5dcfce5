apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: triton-models
  namespace: triton
spec:
  # The model store needs hard links, which mounts of a bucket lack.
  # storageClassName: gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
