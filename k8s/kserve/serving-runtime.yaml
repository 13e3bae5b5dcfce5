# Our image as a runtime for KServe. It needs none of the other files.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: triton-runtime
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  # With no autoSelect, it serves only an InferenceService that names it.
  supportedModelFormats:
    - { name: triton, version: "2" }
    - { name: onnx, version: "1" }
    - { name: huggingface, version: "1" }
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example/triton-runtime:0.1.0
      # KServe adds an InferenceService's `args`. A source among them wins over the variable.
      command: [triton-runtime, run, --host=0.0.0.0, --port=8080, --open]
      env:
        - { name: TRITON_RUN_SOURCES, value: "{{.Name}}=/mnt/models" }
      # Knative allows only one.
      ports:
        - containerPort: 8080
      # KServe's own probe only connects, and the port is open while the models still load.
      startupProbe:
        httpGet: { port: 8080, path: /health/ready }
        periodSeconds: 5
        timeoutSeconds: 20
        failureThreshold: 120
      readinessProbe:
        httpGet: { port: 8080, path: /health/ready }
        periodSeconds: 5
        timeoutSeconds: 20
        failureThreshold: 1
      livenessProbe:
        httpGet: { port: 8080, path: /health/live }
        periodSeconds: 15
        timeoutSeconds: 20
        failureThreshold: 6
      resources:
        requests: { cpu: "1", memory: 2Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - { name: triton-home, mountPath: /var/lib/triton }
        - { name: triton-shm, mountPath: /dev/shm }
        - { name: triton-tmp, mountPath: /tmp }
  volumes:
    - name: triton-home
      emptyDir: {}
    - name: triton-shm
      emptyDir: { medium: Memory, sizeLimit: 2Gi }
    - name: triton-tmp
      emptyDir: {}
