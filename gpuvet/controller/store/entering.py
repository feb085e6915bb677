"""The files are the truth, and the index is a cache: whatever file it lacks is entered, once."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuvet.controller.importers.reports import read_report
from gpuvet.controller.store import events
from gpuvet.controller.store.database import Database, StoreError
from gpuvet.controller.store.earlier_formats import earlier_order, read_repair, with_nodes
from gpuvet.controller.store.entries import by_its_times, credible, named_for, note_change
from gpuvet.controller.store.history import record
from gpuvet.controller.store.index import index_report, index_run
from gpuvet.controller.store.outbox import RECEIVED
from gpuvet.controller.store.report_file import File, look_at, read_part
from gpuvet.controller.store.trends import extend_trends
from gpuvet.errors import GpuvetError
from gpuvet.files.text import encodable, read_text, write_atomically
from gpuvet.schemas.reports.report import Report
from gpuvet.schemas.standing.events import Entry, Repair
from gpuvet.schemas.standing.exchange import Received

INCIDENTS = "incidents/events.json"
"""The events of incidents whose reports have been pruned."""
_KEEP_FILE = "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, NULL)"


def check_storable(report: Report) -> None:
    if report.certificate:
        raise GpuvetError("this is a status, which holds no results")
    check_run_id(report.run.id)


def check_run_id(run_id: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", run_id):
        raise GpuvetError(f"the run id {run_id!r} cannot be the name of a file in the store")


def enter_report(
    connection: sqlite3.Connection, folder: Path, report: Report, entry: Entry, file: File | None, now: datetime
) -> None:
    """Entering one twice changes nothing. It has no file only in a private copy of the index."""
    run, (name, size, signature) = report.run, file or (None, None, None)
    is_new = not connection.execute("SELECT 1 FROM files WHERE entry = ?", [entry.id]).fetchone()
    index_run(connection, run, None)
    query = "SELECT file, tick, devices, signature, stamped FROM runs LEFT JOIN files ON name = file WHERE id = ?"
    main, tick, devices, was_partial, stamped = connection.execute(query, [run.id]).fetchone()
    is_fullest = tick is None or (entry.tick, len(report.devices)) > (tick, devices or 0)
    if is_new:
        record(connection, report, entry, now)
    if is_new and is_fullest:
        index_report(connection, report)
        _settle_journal(connection, run.id, is_resumable=run.interrupted and stamped == entry.tick)
        if main is None or was_partial:
            extend_trends(connection, report)
    if is_fullest or main == name or not (folder / main).exists():
        connection.execute("UPDATE runs SET file = ?, report_bytes = ? WHERE id = ?", [name, size, run.id])
    if name:  # A partial report is written again when its run is resumed.
        connection.execute(_KEEP_FILE, [name, run.id, entry.id, entry.tick, size, signature if entry.partial else None])
    note_change(connection)


def _settle_journal(connection: sqlite3.Connection, run_id: str, is_resumable: bool) -> None:
    """A journal that may lack some of the report's results must not be resumed: the whole would go without them."""
    connection.execute(
        "UPDATE runs SET entered = (SELECT count(*) FROM results WHERE run = runs.id) WHERE id = ?", [run_id]
    )
    if not is_resumable:
        connection.execute("UPDATE runs SET plan = NULL, census = NULL WHERE id = ?", [run_id])
        connection.execute("DELETE FROM results WHERE run = ?", [run_id])
        connection.execute("DELETE FROM starts WHERE run = ?", [run_id])


def enter_repair(connection: sqlite3.Connection, repair: Repair, file: File, now: datetime) -> None:
    events.append_one(connection, repair, now)
    connection.execute(_KEEP_FILE, [file[0], None, repair.entry.id, repair.entry.tick, file[1], None])
    note_change(connection)


def _listed(folder: Path) -> Iterator[str]:
    for part in ("reports", "repairs", "received", "incidents"):
        try:
            # A name that starts with a dot is a draft, of ours or of rsync's.
            yield from (f"{part}/{name}" for name in os.listdir(folder / part) if not name.startswith("."))  # noqa: PTH208
        except FileNotFoundError:
            continue
        except OSError as error:
            raise StoreError(f"{folder / part}: cannot read it: {error.strerror}") from None


def unknown_files(database: Database) -> list[str]:
    folder = database.path.parent
    with database.transaction() as connection:
        known = dict(connection.execute("SELECT name, signature FROM files").fetchall())

    def is_unknown(name: str) -> bool:
        signature = known[name] if name in known else known.get(encodable(name), "")
        return signature is not None and signature != look_at(folder, name)[2]

    return list(filter(is_unknown, _listed(folder)))


def read_entry(
    folder: Path, name: str, order: dict[str, Entry], in_part: bool = False
) -> tuple[Report | Repair, Entry]:
    if not (path := folder / name).is_file():
        raise GpuvetError(f"{path}: this is no plain file")
    if name.startswith("repairs/"):
        repair = read_repair(path, order)
        return repair, repair.entry
    report = (read_part(path, None) if in_part else None) or with_nodes(read_report(path))
    check_storable(report)
    if report.history.entry:
        return report, named_for(report, report.history.entry)
    noted = order.get(name.removesuffix(".gz"))
    is_as_noted = noted and noted.partial == report.run.interrupted
    return report, noted if noted and is_as_noted else named_for(report, by_its_times(report.run))


def enter_files(database: Database, names: list[str], now: datetime) -> None:
    """Oldest first, and each in a transaction of its own, so that a long rebuild keeps no run waiting."""
    folder = database.path.parent
    order = earlier_order(folder)

    def place(name: str) -> tuple[int, str]:
        with suppress(GpuvetError):
            return read_entry(folder, name, order, in_part=True)[1].tick, name
        return 0, name

    for name in sorted(names, key=place) if names[1:] else names:
        file = look_at(folder, name)
        try:
            if name in (RECEIVED, INCIDENTS):
                _enter_events(database, file, now)
                continue
            content, entry = read_entry(folder, name, order)
            with database.transaction(write=True) as connection:
                if isinstance(content, Repair):
                    enter_repair(connection, content, file, now)
                else:
                    enter_report(connection, folder, content, credible(entry, now), file, now)
        except StoreError:
            raise
        except (GpuvetError, ArithmeticError, LookupError, ValueError) as error:
            if os.path.lexists(folder / name):  # Or it was pruned meanwhile.
                _note_problem(database, file, str(error).removeprefix(f"{folder / name}: "))


def _enter_events(database: Database, file: File, now: datetime) -> None:
    brought = Received.model_validate_json(read_text(database.path.parent / file[0])).events
    with database.transaction(write=True) as connection:
        if new := events.lacking(connection, brought):
            nodes = {event.node for event in new if not isinstance(event, Repair)}
            earlier = events.events_around(connection, (event.subject.id for event in new), nodes)
            events.append(connection, new, earlier, now, INCIDENTS if file[0] == INCIDENTS else None)
        connection.execute(_KEEP_FILE, [file[0], None, None, None, *file[1:]])


def keep_incidents(connection: sqlite3.Connection, folder: Path, runs: list[str]) -> None:
    """Before these runs' files are deleted. A file that cannot be read may hold incidents, and is set aside."""
    if (outliving := events.outliving(connection, runs)) is None or not (outliving or (folder / INCIDENTS).exists()):
        return
    with suppress(OSError):
        (folder / INCIDENTS).parent.mkdir(exist_ok=True)
        if connection.execute("SELECT 1 FROM files WHERE name = ? AND problem NOT NULL", [INCIDENTS]).fetchone():
            (folder / INCIDENTS).rename(folder / f"{INCIDENTS}.damaged")
    kept = Received.model_construct(events=tuple(outliving))
    write_atomically(folder / INCIDENTS, kept.model_dump_json())
    connection.execute(_KEEP_FILE, [INCIDENTS, None, None, None, *look_at(folder, INCIDENTS)[1:]])


def _note_problem(database: Database, file: File, problem: str) -> None:
    name, size, signature = file
    with database.transaction(write=True) as connection:
        connection.execute("INSERT OR IGNORE INTO files (name) VALUES (?)", [name])
        statement = "UPDATE files SET bytes = ?, signature = ?, problem = ? WHERE name = ?"
        connection.execute(statement, [size, signature, encodable(problem)[:300], name])
        note_change(connection)
