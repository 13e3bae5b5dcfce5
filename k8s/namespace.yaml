apiVersion: v1
kind: Namespace
metadata:
  name: triton
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
