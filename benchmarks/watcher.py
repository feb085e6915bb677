"""What a watcher costs its node: `gpuvet serve --suite passive` and all its children, beside a real server."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from gpuvet.controller.serve.tokens import Tokens
from gpuvet.controller.store import Store
from gpuvet.controller.store.heartbeats import read_heartbeats
from tests.loopback_cluster import free_port

SERVE = [sys.executable, "-m", "gpuvet", "serve", "--suite", "passive"]


def measure(watcher: psutil.Process, store: Path, readings: int) -> str:
    """From one heartbeat to a later one, so that the start does not count, and every wait between them does."""
    beats, children, most, started, cpu = set(), {}, 0, 0.0, 0.0
    while len(beats) <= readings:
        if watcher.status() == psutil.STATUS_ZOMBIE:
            raise SystemExit("the watcher has ended")
        resident = watcher.memory_info().rss
        for child in watcher.children(recursive=True):
            with suppress(psutil.Error):
                # Between fork and exec it is its parent again, and it is killed without being waited for.
                resident += child.memory_info().rss * (child.cmdline() != watcher.cmdline())
                children[child.pid] = sum(child.cpu_times()[:2])
        most, was_empty = max(most, resident), not beats
        beats |= {beat.at for beat in read_heartbeats(store).values()}
        if was_empty:
            started, cpu = time.perf_counter(), sum(watcher.cpu_times()[:2]) + sum(children.values())
        time.sleep(0.02)
    cpu, seconds = sum(watcher.cpu_times()[:2]) + sum(children.values()) - cpu, time.perf_counter() - started
    return (
        f"{cpu / seconds:.2%} of a core over {seconds:.0f} s, or {cpu / readings:.2f} s a reading; "
        f"{watcher.memory_info().rss / 1e6:.0f} MB between readings and {most / 1e6:.0f} MB at most; "
        f"stored {[run.verdict for run in Store(store).runs()]}"
    )


def main(readings: int = 3, every: str = "1m", alone: bool = False) -> None:
    """With --alone it has no server, and serves its own pages and metrics."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, address = Path(scratch), f"127.0.0.1:{free_port()}"
        (folder / "token").write_text(Tokens(folder / "server").create("nodes", "node", []))
        client = {"GPUVET_SERVER": f"http://{address}", "GPUVET_TOKEN_FILE": str(folder / "token")}
        commands = [] if alone else [([*SERVE, "--collect", "--listen", address, "--store", folder / "server"], {})]
        own = [*SERVE, "--every", every, "--jitter", "0", "--store", folder / "node"]
        commands.append(([*own, "--listen", address], {}) if alone else (own, client))
        started = [subprocess.Popen(words, env=os.environ | more) for words, more in commands]
        try:
            print(measure(psutil.Process(started[-1].pid), folder / "node", readings))
        finally:
            for process in started:
                process.terminate()
                process.wait()


if __name__ == "__main__":
    typer.run(main)
