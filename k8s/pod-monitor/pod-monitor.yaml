apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: triton
  namespace: triton
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: triton
  podMetricsEndpoints:
    # The gateway's page has Triton's series too, and answers while Triton is down.
    - { port: metrics, path: /metrics, interval: 10s }
