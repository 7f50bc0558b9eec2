"""What the services share as processes: starting, reporting health, children and stopping."""
