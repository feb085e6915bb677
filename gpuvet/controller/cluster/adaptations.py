"""What `ray.init` has no setting for. Ray's own methods are replaced only while a private cluster starts."""

import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

# A dashboard's process starts even when none is served. With the autoscaler and the forwarder of logs, that is 40% of
# the work of a start.
UNUSED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def adapted_start() -> Iterator[None]:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager
    from ray._private.node import Node

    with ExitStack() as undo:

        def replace(owner: type, name: str, method: object) -> None:
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, method)

        # Ray asks GPU 0 for its model, and does not start if that GPU is the broken one.
        replace(NvidiaGPUAcceleratorManager, "get_current_node_accelerator_type", staticmethod(lambda: None))
        replace(Node, "_get_unused_port", _unused_port)
        for name in UNUSED_SERVICES:
            replace(Node, name, lambda *_, **__: None)
        yield


def _unused_port(_: object, allocated_ports: Collection[int] | None = None) -> int:
    """Older Rays look for one by binding it on every address."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            if (port := int(probe.getsockname()[1])) not in (allocated_ports or ()):
                return port
