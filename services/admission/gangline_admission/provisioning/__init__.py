"""The controller of provisioning checks: it asks the autoscaler for the nodes of a gang."""
