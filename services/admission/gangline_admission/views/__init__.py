"""Workloads, Events and statuses: what people see, written behind starts and stops."""

from gangline_admission.views.views import Views

__all__ = ["Views"]
