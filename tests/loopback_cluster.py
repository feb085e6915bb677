"""A real Ray cluster of several nodes on this machine, which never leaves loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from gpuvet.controller.cluster.adaptations import reserved_port
from gpuvet.controller.cluster.private import OBJECT_STORE_BYTES, loopback_settings
from tests.commands import environment, eventually, marked

# `ray start` refuses to add a node under the loopback settings, so this does what ray.cluster_utils does.
START_NODE = """
import json, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
settings = json.loads(sys.argv[1])
Node.start_api_server = lambda *_, **__: None  # A dashboard's process starts even when none is served.
Node(RayParams(**settings), head="gcs_address" not in settings, shutdown_at_exit=False, spawn_reaper=False)
"""
EVERY_NODE = {
    "node_ip_address": "127.0.0.1",
    "object_store_memory": OBJECT_STORE_BYTES,
    "min_worker_port": 0,
    "max_worker_port": 0,
    "dashboard_agent_listen_port": 0,
    "include_log_monitor": False,
}
_reserved = ExitStack()


def free_port():
    return reserved_port(_reserved)


class LoopbackCluster:
    def __init__(self, port=None):
        self.home = Path(tempfile.mkdtemp(prefix="gv", dir="/tmp"))
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        # At Ray's usual low priority, a timed case would wait for every other test.
        self.env = loopback_settings(self.home) | {"GPUVET_LOCK_DIR": str(self.home), "RAY_worker_niceness": "0"}
        self.names = []

    def start(self, *names, gpus=0, env=None):
        """The first node ever started is the head."""
        size = {"num_cpus": 2, "num_gpus": gpus}
        if not self.names:
            head = {
                "gcs_server_port": self.port,
                "include_dashboard": False,
                "no_monitor": True,
                "temp_dir": str(self.home),
            }
            self._wait([self._start(names[0], size | head, env)])
            names = names[1:]
        self._wait([self._start(name, size | {"gcs_address": self.address}, env) for name in names])
        return self

    def _start(self, name, options, env):
        self.names.append(name)
        # Nodes that start together would otherwise pick the same names.
        options = options | {f"{kind}_socket_name": f"{self.home}/{name}.{kind}" for kind in ("raylet", "plasma_store")}
        command = [sys.executable, "-c", START_NODE, json.dumps(EVERY_NODE | options | {"node_name": name})]
        settings = environment(**self.env, GPUVET_TEST_NODE=f"{self.home}/{name}") | (env or {})
        log = self.home / f"{name}.log"
        with log.open("w") as file:
            return subprocess.Popen(command, env=settings, cwd=self.home, stdout=file, stderr=file), log

    def _wait(self, starts):
        for process, log in starts:
            assert process.wait(180) == 0, log.read_text()

    def processes(self, name):
        return marked("GPUVET_TEST_NODE", f"{self.home}/{name}")

    def agents(self, name=None, kind="Agent"):
        """Ray renames its workers, which hides their environment; they are found below their raylet."""
        found = set()
        for node in [name] if name else self.names:
            for process in self._family(node):
                try:
                    if process.cmdline()[:1] and process.cmdline()[0].startswith(f"ray::{kind}"):
                        found.add(process)
                except psutil.Error:
                    continue
        return list(found)

    def _family(self, name):
        family = set(self.processes(name))
        for process in list(family):
            try:
                family.update(process.children(recursive=True))
            except psutil.Error:
                continue
        return family

    def kill(self, name):
        def is_gone():
            """A node may start another process while it is being killed."""
            for process in self._family(name):
                with suppress(ProcessLookupError):
                    os.kill(process.pid, 9)
            return not self.processes(name)

        eventually(is_gone)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.names:
            self.kill(name)
        shutil.rmtree(self.home, ignore_errors=True)
