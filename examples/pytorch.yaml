# A torch.distributed gang on CPUs, in the queue of queue.yaml. No rank trains until all have met.
# When it is preempted it saves a checkpoint, and its next attempt goes on from there.
apiVersion: batch/v1
kind: Job
metadata:
  name: fit
  labels:
    kueue.x-k8s.io/queue-name: team
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {app: ranks}
    spec:
      subdomain: ranks
      restartPolicy: Never
      terminationGracePeriodSeconds: 60    # The time that a checkpoint may take.
      containers:
      - name: main
        image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
        command: [python, -u, /script/train.py]
        env:
        - name: JOB
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
        - name: RANK
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-completion-index']"}
        - {name: WORLD_SIZE, value: "2"}
        - {name: MASTER_ADDR, value: $(JOB)-0.ranks}
        - {name: MASTER_PORT, value: "29500"}
        - {name: OMP_NUM_THREADS, value: "1"}
        - name: STEPS
          valueFrom: {configMapKeyRef: {name: training, key: steps}}
        # So Gangline's ready timeout runs until the ranks have met, not just until they run.
        readinessProbe:
          exec: {command: [test, -e, /tmp/met]}
          periodSeconds: 2
        resources: {requests: {cpu: 500m, memory: 512Mi}}
        volumeMounts:
        - {name: script, mountPath: /script}
        - {name: checkpoints, mountPath: /checkpoints}
      volumes:
      - {name: script, configMap: {name: training}}
      - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
---
# Gives each rank a name, by which the others find it before it is ready.
apiVersion: v1
kind: Service
metadata: {name: ranks}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: ranks}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: checkpoints}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: training}
data:
  steps: "100000"
  train.py: |
    import os
    import signal
    import sys
    import threading
    from pathlib import Path

    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))

    import torch
    import torch.distributed as dist

    print("waiting for the other ranks")
    # In a thread, since a handler cannot run while the main one waits inside PyTorch.
    meeting = threading.Thread(target=dist.init_process_group, args=["gloo"])
    meeting.start()
    meeting.join()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    Path("/tmp/met").touch()

    checkpoint = Path("/checkpoints", os.environ["JOB"] + ".pt")
    step, weights = torch.load(checkpoint) if checkpoint.exists() else (0, torch.zeros(3))
    print(f"rank {rank} of {ranks} starts at step {step}")

    torch.manual_seed(step * ranks + rank)
    weights.requires_grad_()
    while step < int(os.environ["STEPS"]):
        inputs = torch.randn(64, 3)
        ((inputs @ weights - inputs @ torch.tensor([1.0, 2.0, 3.0])) ** 2).mean().backward()
        # The signal is shared with the gradient, so that every rank stops at the same step.
        shared = torch.cat([weights.grad, torch.tensor([float(told_to_stop.is_set())])])
        dist.all_reduce(shared)
        weights.data -= 0.1 * shared[:3] / ranks
        weights.grad = None
        step += 1
        if shared[3]:
            if rank == 0:
                torch.save((step, weights.data), checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
            sys.exit(143)

    print(f"finished at step {step} with weights", [round(w, 2) for w in weights.tolist()])
    dist.destroy_process_group()
