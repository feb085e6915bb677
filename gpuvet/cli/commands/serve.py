import logging
import signal
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated

import typer

from gpuvet.cli import options
from gpuvet.cli.commands.act import LIMIT_HELP
from gpuvet.controller.act import Acting
from gpuvet.controller.act.limit import DEFAULT_LIMIT, NodeLimit
from gpuvet.controller.exchange.connection import Connection, Server
from gpuvet.controller.planning import LONGEST_RETENTION, RunOptions, make_plan, seconds_of
from gpuvet.controller.store import Store
from gpuvet.controller.via.budget import DEFAULT_BUDGET, parse_budget
from gpuvet.errors import GpuvetError
from gpuvet.schemas.standing.acting import SchedulerName

if TYPE_CHECKING:
    from gpuvet.controller.collect.collector import Collector
    from gpuvet.controller.serve.service import Service

DEFAULT_LISTEN = "127.0.0.1:9477"
_LISTEN = f"[default: {DEFAULT_LISTEN}; nowhere for a watcher that has a server]"


def _file(help: str) -> object:
    return typer.Option(metavar="FILE", help=help)


@options.spread("remote")
@options.spread("asked", without=("duration", "inject", "check", "free_only", "preemptible"), busy_wait="0s")
def serve(
    asked: RunOptions,
    remote: Server,
    suite: Annotated[str, typer.Option("--suite", metavar="SUITE", help="A built-in name or a YAML file.")] = "health",
    every: Annotated[
        str | None, typer.Option(metavar="TIME", help="From one run's start to the next. [default: 6h; 1m for passive]")
    ] = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help=_LISTEN)] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where alerts link to. [default: this host and port]")
    ] = None,
    tls_cert: Annotated[Path | None, _file("Serve HTTPS with this certificate.")] = None,
    tls_key: Annotated[Path | None, _file("Its private key.")] = None,
    jitter: Annotated[float, typer.Option(min=0, max=0.5, help="Vary each interval by up to this share.")] = 0.1,
    keep: Annotated[
        str | None, typer.Option(metavar="TIME", help="Delete older runs. [default: 365d; 7d for a watcher]")
    ] = None,
    run_limit: Annotated[str, typer.Option(metavar="TIME", help="Stop a run that takes longer.")] = "4h",
    passive_every: Annotated[
        str, typer.Option(metavar="TIME", help="Between runs, only read this often; 0 for never.")
    ] = "1m",
    store: options.StoreFolder = None,
    act: Annotated[
        SchedulerName | None, typer.Option(case_sensitive=False, help="After each run, do as `gpuvet act --apply`.")
    ] = None,
    limit: Annotated[str | None, typer.Option(metavar="N|P%", help=f"{LIMIT_HELP} [default: {DEFAULT_LIMIT}]")] = None,
    collect: Annotated[bool, typer.Option("--collect", help="Run nothing here; take the nodes' reports.")] = False,
    via: Annotated[
        SchedulerName | None, typer.Option(case_sensitive=False, help="Have it run the suite on the nodes, as jobs.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="P%", help=f"Of the fleet's GPU time, for those. [default: {DEFAULT_BUDGET}]")
    ] = None,
    job_template: Annotated[Path | None, _file("For those: a batch script, or a Kubernetes Job.")] = None,
) -> None:
    """Run a suite on idle devices on a schedule, or collect the nodes' reports; serve /metrics and the standing."""
    from gpuvet.controller.serve.acting import ActingLoop
    from gpuvet.controller.serve.published import Status
    from gpuvet.controller.serve.service import Service, waivers_of
    from gpuvet.controller.serve.watcher import can_watch

    if limit is not None and not act:
        raise GpuvetError("--limit needs --act; for the length of a run, use --run-limit")
    _check_collecting(collect, via, budget is not None or bool(job_template), asked, remote)
    most = NodeLimit.parse(DEFAULT_LIMIT if limit is None else limit)
    share, plan = parse_budget(DEFAULT_BUDGET if budget is None else budget), make_plan(suite, asked)
    interval = seconds_of(("1m" if can_watch(plan) else "6h") if every is None else every, "--every")
    usual_keep = "7d" if can_watch(plan) and not collect else "365d"
    kept = seconds_of(usual_keep if keep is None else keep, "--keep", most=LONGEST_RETENTION)
    longest, between = seconds_of(run_limit, "--run-limit"), seconds_of(passive_every, "--passive-every", True)
    if remote.address and not collect:
        Connection(remote)  # A slip in its settings would otherwise only be logged.
    history = Store(store)
    acting = ActingLoop(Acting(history, act, most, waivers_of(plan))) if act else None
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if collect:
        from gpuvet.controller.collect.collector import Collector
        from gpuvet.controller.via.testing import LoadTests

        load_tests = None
        if via:
            if not plan.suite.loads_devices:
                raise GpuvetError(f"--via runs load tests, and the suite {plan.suite.name} only reads")
            queues = import_module(f"gpuvet.controller.via.{via}")  # Kubernetes' client would slow every start.
            queues.check_template(job_template)
            load_tests = LoadTests(partial(queues.connected, job_template), history.folder, plan, share, interval)
        with closing(Collector(plan, history, interval, kept, acting, load_tests)) as collector:
            _serve(collector, DEFAULT_LISTEN if listen is None else listen, tls_cert, tls_key, url)
        return
    if listen is None and not (remote.address and can_watch(plan) and not tls_cert):
        listen = DEFAULT_LISTEN
    status = Status(plan.suite.name, interval)
    service = Service(plan, history, status, jitter, kept, longest, between, acting, remote, listen is not None)
    _serve(service, listen, tls_cert, tls_key, url)


def _check_collecting(
    collect: bool, via: SchedulerName | None, has_job_options: bool, asked: RunOptions, remote: Server
) -> None:
    if has_job_options and not via:
        raise GpuvetError("--budget and --job-template need --via")
    if via and not collect:
        raise GpuvetError("--via needs --collect, which takes the reports of the jobs")
    if collect and (asked.address or asked.nodes or asked.only or remote.server):
        raise GpuvetError("--collect runs and sends nothing, so it takes no --address, --nodes, --only or --server")


def _serve(
    service: "Service | Collector", listen: str | None, certificate: Path | None, key: Path | None, url: str | None
) -> None:
    listener = None
    if listen is not None:
        from gpuvet.controller.web.listening import Listener

        listener = Listener(listen, certificate, key, url)
    try:
        _also_on_signals(lambda: setattr(service, "is_stopping", True))
        service.restore()  # First, so that a scrape never sees the alerts gone.
        if listener:
            listener.serve(service)
        service.run_for_ever()
    except (KeyboardInterrupt, Exception):
        if not service.is_stopping:  # A library may have wrapped the signal's exception in one of its own.
            raise


def _also_on_signals(action: Callable[[], None]) -> None:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

    def handle(number: int, frame: FrameType | None) -> None:
        action()
        if callable(handler := handlers[signal.Signals(number)]):
            handler(number, frame)

    for number in (number for number, handler in handlers.items() if callable(handler)):
        signal.signal(number, handle)
