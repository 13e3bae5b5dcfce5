apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
  namespace: triton
spec:
  replicas: 1
  # The old pod holds the volume and the GPU.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: triton
  template:
    metadata:
      labels:
        app.kubernetes.io/name: triton
      annotations:
        # Yours, as pushed to FloxHub.
        flox.dev/environment: your-org/triton-runtime
        # The default, run, hides the host's CUDA driver.
        flox.dev/activate-mode: dev
        flox.dev/disable-metrics: "true"
    spec:
      runtimeClassName: flox
      # Services' variables, such as TRITON_HTTP_PORT=tcp://..., would pass for our settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 10 s of preStop, up to 30 s each for the gateway's requests and Triton's, and time to unload.
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Changing every file's group at each start would have the weights hashed again.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: triton
          image: flox/empty:1.0.0
          command: [sh, -c, triton-resolve-model && exec triton-serve]
          env:
            - { name: TRITON_MODEL, value: minilm }
            - { name: TRITON_HOST, value: 0.0.0.0 }
            # The gateway's own port. Beyond loopback it also holds Triton's three.
            - { name: TRITON_OPENAI_FRONTEND, value: "true" }
            - { name: TRITON_MODEL_REPOSITORY, value: /models/repository }
            - { name: TRITON_MODEL_STATE_DIR, value: /models/store }
            - { name: HF_HUB_CACHE, value: /models/hf-hub }
            - { name: HOME, value: /tmp }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: triton-secrets, key: hf-token, optional: true }
            - name: TRITON_ADMIN_KEY
              valueFrom:
                secretKeyRef: { name: triton-secrets, key: admin-key, optional: true }
            - name: TRITON_OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: triton-secrets, key: api-key, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
            - { name: openai, containerPort: 9000 }
          # They ask the gateway, since Triton says that a model whose process died is ready.
          startupProbe:
            httpGet: { port: openai, path: /health/ready }
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 120
          readinessProbe:
            httpGet: { port: openai, path: /health/ready }
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 1
          # The supervisor makes repairs, and waits up to 60 s between them.
          livenessProbe:
            httpGet: { port: openai, path: /health/live }
            periodSeconds: 15
            timeoutSeconds: 20
            failureThreshold: 6
          lifecycle:
            # Requests keep coming until every node has dropped the endpoint.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: shm, mountPath: /dev/shm }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: triton-models
        # Tensors pass through it to Python and ONNX models, and the default is 64 MiB.
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
        - name: tmp
          emptyDir: {}
