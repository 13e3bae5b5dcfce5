# The overlay for the image from `triton-runtime bundle image`: kubectl apply -k k8s
# It is beside the files that it changes, because kustomize reads none above it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
components:
  - image
  # Each of these asks more of the cluster. docs/kubernetes.md says what.
  # - network-policy
  # - pod-monitor
  # - autoscaler
images:
  - name: triton-runtime
    newName: registry.example/triton-runtime
    # With `latest`, every start of a pod would need the registry. `digest:` pins the bytes too.
    newTag: 0.1.0
