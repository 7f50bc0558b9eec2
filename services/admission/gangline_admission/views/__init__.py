"""Workloads, Events and statuses: what people see, written behind starts and stops."""
