"""Dynamic Resource Allocation: which devices kube-scheduler would give a pod's claims."""
