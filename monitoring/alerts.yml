# Alerts for the gateway's /metrics. docs/monitoring.md explains the series.
groups:
  - name: triton-runtime
    rules:
      - alert: TritonGatewayDown
        expr: up == 0 and on (job, instance) last_over_time(triton_gateway_connections[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The gateway at {{ $labels.instance }} does not answer.

      - alert: TritonServerDown
        expr: triton_server_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A Triton behind {{ $labels.instance }} is down. The supervisor's log says why.

      - alert: TritonServerRestarting
        expr: increase(triton_server_restarts_total[30m]) > 2.5
        labels: { severity: warning }
        annotations:
          summary: A Triton behind {{ $labels.instance }} keeps being restarted.

      - alert: TritonModelNotReady
        expr: max without (version) (triton_model_ready) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} cannot answer. triton-runtime status says why."

      - alert: TritonModelRepairedOften
        expr: increase(triton_model_repairs_total[30m]) > 2.5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} keeps being replaced for being {{ $labels.cause }}."

      - alert: TritonUpdateFailed
        expr: triton_model_update_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An update of {{ $labels.model }} failed to load, and the older one still answers.

      - alert: TritonErrors
        expr: |
          sum without (route, status) (rate(triton_gateway_requests_total{model!="", status=~"5.."}[5m]))
          / sum without (route, status) (rate(triton_gateway_requests_total{model!=""}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of the requests for {{ $labels.model }} fail.

      - alert: TritonOverloaded
        expr: sum without (route, status, model) (rate(triton_gateway_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The gateway at {{ $labels.instance }} is turning requests away.
