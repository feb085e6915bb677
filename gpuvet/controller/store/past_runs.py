"""What a store's index says of one card or node, run by run."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpuvet.controller.store.folder import Store
from gpuvet.controller.store.index import decoded
from gpuvet.errors import GpuvetError
from gpuvet.files.text import encodable
from gpuvet.schemas.findings import Code
from gpuvet.schemas.fleet.device import named_by
from gpuvet.schemas.standing.events import Subject


@dataclass(frozen=True)
class DeviceRun:
    run: str
    suite: str
    started_at: str
    drill: bool
    node: str
    state: str
    findings: dict[str, str]
    measurements: dict[str, float]


@dataclass(frozen=True)
class NodeRun:
    run: str
    suite: str
    started_at: str
    drill: bool
    verdict: str
    findings: dict[str, str]
    measurements: dict[str, float]
    devices: dict[str, str]
    """The state of each."""


def devices_like(store: Store, name: str, nodes: Collection[str] | None = None) -> list[str]:
    """By id, serial or the start of a UUID; failing those, by any part of an id."""
    query = """SELECT device, max(serial), node FROM verdicts WHERE instr(lower(device), lower(?)) OR serial = ?
        GROUP BY device, node ORDER BY device, 2"""
    serials = {row[0]: row[1] for row in store.database.rows(query, name, name) if nodes is None or row[2] in nodes}
    with suppress(GpuvetError):
        return named_by(name, serials) or list(serials)
    return list(serials)


def device_runs(store: Store, device_id: str) -> list[DeviceRun]:
    """Oldest first."""
    query = """SELECT run, suite, started_at, drill, node, state, findings, measurements
        FROM verdicts JOIN runs ON run = id WHERE device = ? ORDER BY runs.rowid"""
    return [DeviceRun(**fields) for fields in _verdicts(store, query, device_id)]


def node_runs(store: Store, name: str) -> list[NodeRun]:
    """Oldest first."""
    query = """SELECT run, suite, started_at, drill, own.verdict, findings, measurements, (
            SELECT json_group_object(device, state) FROM verdicts WHERE run = own.run AND node = own.node
        ) AS devices
        FROM node_verdicts AS own JOIN runs ON run = id WHERE node = ? ORDER BY runs.rowid"""
    return [NodeRun(**fields) for fields in _verdicts(store, query, name)]


def last_runs(store: Store, subject: Subject, most: int) -> list[DeviceRun]:
    """Of a card or a node, oldest first. `most` is for each suite, so that readings displace no test."""
    table, column = ("verdicts", "device") if subject.kind == "device" else ("node_verdicts", "node")
    state = "state" if subject.kind == "device" else "own.verdict"
    query = f"""SELECT run, suite, started_at, drill, node, state, findings, measurements FROM (
        SELECT run, suite, started_at, drill, node, {state} AS state, findings, measurements,
            row_number() OVER (PARTITION BY suite ORDER BY started_at DESC) AS age
        FROM {table} AS own JOIN runs ON run = id WHERE {column} = ?) WHERE age <= {most} ORDER BY started_at"""
    return [DeviceRun(**fields) for fields in _verdicts(store, query, subject.id)]


def _verdicts(store: Store, query: str, name: str) -> list[dict[str, Any]]:
    with store.database.transaction() as connection:
        return [decoded(connection, row) for row in connection.execute(query, [encodable(name)]).fetchall()]


def reached(store: Store, visits: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these pairs of a node and a run, those in which the node answered."""
    query = "SELECT findings FROM node_verdicts WHERE node = ? AND run = ?"
    with store.database.transaction() as connection:
        rows = {visit: connection.execute(query, visit).fetchone() for visit in set(visits)}
    away = {code for code in Code if "node_away" in code.type.traits}
    return {visit for visit, row in rows.items() if row and away.isdisjoint(json.loads(row[0]))}
