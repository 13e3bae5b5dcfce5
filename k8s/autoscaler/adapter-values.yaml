# Values for the Helm chart of prometheus-adapter, which gives the autoscaler its metric.
rules:
  custom:
    - seriesQuery: triton_gateway_queue_depth{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { as: triton_waiting_requests }
      # Triton has two batches of the HTTP requests, and all that come over gRPC.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
        + sum by (<<.GroupBy>>)
        (avg_over_time(nv_inference_pending_request_count{<<.LabelMatchers>>}[1m]))
