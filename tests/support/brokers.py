"""Kafka as only tests need it: several nodes, secured listeners, kills and restarts."""

from gangline_stack.kafka import Broker
from tests.support.kafka_security import Security


class Brokers:
    """The stack's broker, as one node or a quorum of them. Entering it starts it."""

    def __init__(self, folder, *, nodes=1, secure=False):
        assert nodes == 1 or not secure, "only a single node can be secured"
        self._nodes = [Broker(folder, node) for node in range(nodes)]
        self.address = ",".join(node.address for node in self._nodes)
        self.security = Security(folder.resolve() / "security") if secure else None
        voters = ",".join(node.properties["controller.quorum.voters"] for node in self._nodes)
        for node in self._nodes:
            node.properties |= {
                "controller.quorum.voters": voters,
                "default.replication.factor": min(nodes, 3),
                "offsets.topic.replication.factor": min(nodes, 3),
            }
            if self.security:
                node.properties |= self.security.properties()
                for name in ("listeners", "advertised.listeners"):
                    node.properties[name] += "," + ",".join(self.security.listeners())

    def __enter__(self):
        try:
            for node in self._nodes:
                node.prepare(*(self.security.format_options() if self.security else ()))
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start the nodes that are down, and wait until they serve."""
        down = [node for node in self._nodes if not node.process.running]
        for node in down:
            node.start()
        for node in down:
            node.wait_until_serving()

    def stop(self):
        if len(self._nodes) > 1:
            self.kill()  # The last nodes would wait in vain for a quorum to let them go.
        for node in self._nodes:
            node.process.stop()

    def kill(self, node=None):
        """SIGKILL one node, counted from 0, or all of them."""
        for each in self._nodes if node is None else [self._nodes[node]]:
            each.process.kill()

    def restart(self):
        """Come back on the same address with the same data, also after `kill`."""
        self.stop()
        self.start()
