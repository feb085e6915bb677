from contextlib import contextmanager

from tests.loopback_cluster import LoopbackCluster


def add_node(cluster, folder, machine):
    """Ray counts its GPUs itself, through the driver."""
    cluster.start(machine.name, gpus=None, env=machine.install(folder))


@contextmanager
def simulated_cluster(folder, *machines):
    """One Ray node for each machine, the first being the head."""
    with LoopbackCluster() as cluster:
        for machine in machines:
            add_node(cluster, folder, machine)
        yield cluster
