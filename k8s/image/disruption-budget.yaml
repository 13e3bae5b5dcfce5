apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: triton
  namespace: triton
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: triton
