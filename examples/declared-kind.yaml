# Queues the Sweep of examples/kinds/sweep.yaml. See docs/declared-kinds.md.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
gangline:
  kinds:
    - apiVersion: example.com/v1
      kind: Sweep
      suspend: spec.control.paused
      podSets:
        - {name: coordinator, template: spec.coordinator}
        - {name: trials, template: spec.trials.template, count: spec.trials.count}
      ready: status.phase=Running
      suspended: status.phase=Paused
      succeeded: Succeeded
      failed: Failed
