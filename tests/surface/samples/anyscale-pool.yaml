kind: ANYSCALE_MANAGED
machine_types:
- machine_type: gpu8
  launch_templates: [{instance_type: p5.48xlarge}]
  partitions:
  - {name: all, size: 2, rules: [{selector: "workload-type=job", priority: 50}]}
