apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
  namespace: triton
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      annotations: null
    spec:
      runtimeClassName: null
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: triton
      containers:
        - name: triton
          image: triton-runtime
          env:
            # Shorter than preStop, so that gRPC's clients have left a pod before it stops.
            - { name: TRITON_GRPC_CONNECTION_AGE, value: "5" }
          # triton-env runs on the CPU. Remove these two lines for an image that uses a GPU.
          resources:
            limits: null
          securityContext:
            readOnlyRootFilesystem: true
      volumes:
        # A volume for each replica, since one that is ReadWriteOnce stays on one node.
        - name: models
          persistentVolumeClaim: null
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests:
                    storage: 50Gi
