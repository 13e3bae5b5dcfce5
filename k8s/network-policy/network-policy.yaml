apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: triton
  namespace: triton
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: triton
  policyTypes: [Ingress, Egress]
  ingress:
    # Clients.
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              triton-client: "true"
      ports: [{ port: http }, { port: grpc }, { port: openai }]
    # Prometheus.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports: [{ port: metrics }]
  # Only fetching a model needs these. If the image has them all, leave the list empty.
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    # A model is code, so it is kept from private networks and the cloud's metadata service.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{ port: 443 }]
