# For promtool. Each alert stays quiet through what is harmless, and then fires.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="t", instance="h"}'
        values: 1 1 0+0x20
      - series: 'triton_gateway_connections{job="t", instance="h"}'
        values: 1 1
      - series: 'up{job="other", instance="h"}'
        values: 0+0x20
    alert_rule_test:
      - { alertname: TritonGatewayDown, eval_time: 3m }
      - alertname: TritonGatewayDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: t, instance: h, severity: critical }
            exp_annotations:
              summary: The gateway at h does not answer.

  - interval: 1m
    input_series:
      - series: 'triton_server_up{job="t", instance="h"}'
        values: 1 0 1 1 0 0 0 0
    alert_rule_test:
      - { alertname: TritonServerDown, eval_time: 2m }
      - alertname: TritonServerDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: t, instance: h, severity: critical }
            exp_annotations:
              summary: A Triton behind h is down. The supervisor's log says why.

  - interval: 1m
    input_series:
      - series: 'triton_server_restarts_total{job="t", instance="h"}'
        values: 0+0x29 1+0x5 2 3 3
    alert_rule_test:
      - { alertname: TritonServerRestarting, eval_time: 33m }
      - alertname: TritonServerRestarting
        eval_time: 38m
        exp_alerts:
          - exp_labels: { job: t, instance: h, severity: warning }
            exp_annotations:
              summary: A Triton behind h keeps being restarted.

  - interval: 1m
    input_series:
      - series: 'triton_model_ready{job="t", instance="h", model="m", version="1"}'
        values: 1+0x12 0+0x20
      - series: 'triton_model_ready{job="t", instance="h", model="m", version="2"}'
        values: 0+0x40
    alert_rule_test:
      - { alertname: TritonModelNotReady, eval_time: 20m }
      - alertname: TritonModelNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: t, instance: h, model: m, severity: critical }
            exp_annotations:
              summary: m cannot answer. triton-runtime status says why.

  - interval: 1m
    input_series:
      - series: 'triton_model_repairs_total{job="t", instance="h", model="m", cause="hung"}'
        values: 0+0x29 1+0x5 2 3 3
    alert_rule_test:
      - { alertname: TritonModelRepairedOften, eval_time: 33m }
      - alertname: TritonModelRepairedOften
        eval_time: 38m
        exp_alerts:
          - exp_labels: { job: t, instance: h, model: m, cause: hung, severity: warning }
            exp_annotations:
              summary: m keeps being replaced for being hung.

  - interval: 1m
    input_series:
      - series: 'triton_model_update_failed{job="t", instance="h", model="m"}'
        values: 0 1+0x10
    alert_rule_test:
      - { alertname: TritonUpdateFailed, eval_time: 4m }
      - alertname: TritonUpdateFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: t, instance: h, model: m, severity: warning }
            exp_annotations:
              summary: An update of m failed to load, and the older one still answers.

  - interval: 1m
    input_series:
      - series: 'triton_gateway_requests_total{job="t", instance="h", model="m", status="200"}'
        values: 0+100x40
      - series: 'triton_gateway_requests_total{job="t", instance="h", model="m", status="400"}'
        values: 0+100x40
      - series: 'triton_gateway_requests_total{job="t", instance="h", model="m", status="503"}'
        values: 0+1x19 20+50x20
    alert_rule_test:
      - { alertname: TritonErrors, eval_time: 19m }
      - alertname: TritonErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: t, instance: h, model: m, severity: critical }
            exp_annotations:
              summary: Over 5% of the requests for m fail.

  - interval: 1m
    input_series:
      - series: 'triton_gateway_requests_total{job="t", instance="h", model="m", status="429"}'
        values: 0 5+0x19 5+5x20
    alert_rule_test:
      - { alertname: TritonOverloaded, eval_time: 15m }
      - alertname: TritonOverloaded
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: t, instance: h, severity: warning }
            exp_annotations:
              summary: The gateway at h is turning requests away.
