# Alert rules for jobgpu's /metrics. They expect the scrape job to be called jobgpu.
groups:
  - name: jobgpu
    rules:
      - alert: JobgpuNodeSilent
        expr: jobgpu_node_needs_attention{status="silent"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} runs GPU jobs, and its agent is silent."
      - alert: JobgpuNodeNeedsAttention
        expr: jobgpu_node_needs_attention{status!="silent"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has the status {{ $labels.status }}: see `jobgpu nodes`."
      - alert: JobgpuJobsHung
        expr: jobgpu_hung_jobs > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.cluster }} look hung: see `jobgpu top`."
      - alert: JobgpuGpusStranded
        expr: sum by (cluster) (jobgpu_gpus{part="stranded"}) / sum by (cluster) (jobgpu_gpus) > 0.1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "Over a tenth of the GPUs on {{ $labels.cluster }} lack cores or memory."
      - alert: JobgpuCollectorDown
        expr: up{job="jobgpu"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The collector does not answer. Records wait on the nodes."
      - alert: JobgpuPassFailing
        expr: jobgpu_pass_failed_steps > 0 or time() - jobgpu_pass_timestamp_seconds > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The collector's passes fail or are stuck: read its log."
      - alert: JobgpuSlurmUnseen
        expr: time() - jobgpu_slurm_seen_timestamp_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "The collector cannot see {{ $labels.cluster }}, so its capacity is unknown."
