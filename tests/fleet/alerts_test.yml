rule_files: [../../prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="jobgpu"}', values: 1+0x200}
      - {series: 'jobgpu_hung_jobs{cluster="a"}', values: 0+0x200}
      - {series: 'jobgpu_gpus{cluster="a",part="stranded"}', values: 1+0x200}
      - {series: 'jobgpu_gpus{cluster="a",part="free"}', values: 19+0x200}
      - {series: jobgpu_pass_failed_steps, values: 0 1 0+0x198}
      - {series: jobgpu_pass_timestamp_seconds, values: 0+60x200}
      - {series: 'jobgpu_slurm_seen_timestamp_seconds{cluster="a"}', values: 0+60x200}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="jobgpu"}', values: 0+0x200}
      - {series: 'jobgpu_node_needs_attention{node="n1",status="silent"}', values: 1+0x200}
      - {series: 'jobgpu_node_needs_attention{node="n2",status="clock"}', values: 1+0x200}
      - {series: 'jobgpu_hung_jobs{cluster="a"}', values: 2+0x200}
      - {series: 'jobgpu_gpus{cluster="a",part="stranded"}', values: 5+0x200}
      - {series: 'jobgpu_gpus{cluster="a",part="free"}', values: 15+0x200}
      - {series: jobgpu_pass_timestamp_seconds, values: 0+0x200}
      - {series: 'jobgpu_slurm_seen_timestamp_seconds{cluster="a"}', values: 0+0x200}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="JobgpuNodeSilent"}', value: 1}
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="JobgpuNodeSilent"}', value: 1}
          - {labels: '{alertname="JobgpuNodeNeedsAttention"}', value: 1}
          - {labels: '{alertname="JobgpuJobsHung"}', value: 1}
          - {labels: '{alertname="JobgpuGpusStranded"}', value: 1}
          - {labels: '{alertname="JobgpuCollectorDown"}', value: 1}
          - {labels: '{alertname="JobgpuPassFailing"}', value: 1}
          - {labels: '{alertname="JobgpuSlurmUnseen"}', value: 1}
