apiVersion: v1
kind: Service
metadata:
  name: triton
  namespace: triton
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: triton
  ports:
    - { name: http, port: 8000, targetPort: http }
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
    - { name: metrics, port: 8002, targetPort: metrics }
    - { name: openai, port: 9000, targetPort: openai }
