"""The services as processes: starting, leading, reporting health and stopping."""
