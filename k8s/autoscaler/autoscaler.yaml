apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: triton
  namespace: triton
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: triton }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        # adapter-values.yaml defines it.
        metric: { name: triton_waiting_requests }
        target: { type: AverageValue, averageValue: "4" }
  behavior:
    # A queue goes on growing while new pods load their models, which would call for ever more.
    scaleUp:
      policies:
        - { type: Pods, value: 2, periodSeconds: 60 }
    # Enough replicas have no queue, just as too many have none. So they leave one at a time.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 300 }
