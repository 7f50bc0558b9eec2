"""A local control plane with simulated nodes, and a local Kafka."""
