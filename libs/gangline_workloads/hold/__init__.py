"""The hold: a managed workload is born suspended, and only Gangline starts it.

`mutation` states what is changed on the way in, once in CEL for a MutatingAdmissionPolicy and
once in Python for clusters without that API. `guards` refuses what cannot be mended, in both
forms, and `warnings` speaks up for a label that has no effect.
`scopes` says which objects each applies to, and `sync` keeps that up with the cluster.
"""

from gangline_workloads.hold.scopes import HoldSettings
from gangline_workloads.hold.sync import sync_hold

__all__ = ["HoldSettings", "sync_hold"]
