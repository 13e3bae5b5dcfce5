apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
patches:
  # Prometheus then needs no API key. The network policy keeps this port to its namespace.
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: triton, namespace: triton }
      spec:
        template:
          spec:
            containers:
              - name: triton
                env:
                  - { name: TRITON_OPEN_METRICS_PORT, value: "8002" }
