"""The table of events, and the facts of the runs that they came from."""

import functools
import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime

from gpuvet.controller.judge.standing import Standing, standing
from gpuvet.controller.judge.standing.answers import has_lasting
from gpuvet.controller.judge.standing.carrying import identity
from gpuvet.controller.judge.standing.order import in_order, is_after
from gpuvet.controller.store.entries import as_ticks, note_change, number_of
from gpuvet.controller.store.texts import packer, text_id, text_of, unpacker
from gpuvet.schemas.base import Model
from gpuvet.schemas.fleet.device import DeviceInfo
from gpuvet.schemas.grouping import grouped
from gpuvet.schemas.measures import Metric
from gpuvet.schemas.reports.report import Report, RunFacts
from gpuvet.schemas.running.suite import Case
from gpuvet.schemas.standing.events import AnyEvent, Departure, Entry, Evidence, Repair
from gpuvet.schemas.standing.status import Policy
from gpuvet.schemas.standing.strength import Strength

_KINDS: dict[str, type[AnyEvent]] = {"evidence": Evidence, "departure": Departure, "repair": Repair}
_IN_COLUMNS = {"entry", "ran", "strength", "measurements", "info", "digests"}
_AMONG = "IN (SELECT value FROM json_each(?))"
FOR_STANDING, FOR_INCIDENTS = 1, 2
"""What an event is `needed` for. One that only incidents need does not keep its report."""


class Work(Model):
    cases: tuple[Case, ...]
    metrics: dict[str, Metric]


def _read(connection: sqlite3.Connection, condition: str, *arguments: object) -> list[AnyEvent]:
    @functools.cache
    def shared(entry: int, ran: int | None, strength: int | None) -> dict[str, object]:
        body = connection.execute("SELECT body FROM entries WHERE number = ?", [entry]).fetchone()[0]
        fields: dict[str, object] = {"entry": Entry.model_validate_json(body)}
        fields |= {"ran": cases(ran)} if ran else {}
        return fields | ({"strength": strengths(strength)} if strength else {})

    cases = functools.cache(lambda number: frozenset(json.loads(text_of(connection, number))))
    strengths = functools.cache(lambda number: Strength.model_validate_json(text_of(connection, number)))
    infos, digest_tables = functools.cache(DeviceInfo.model_validate_json), functools.cache(json.loads)
    unpacked = unpacker(connection)
    events: list[AnyEvent] = []
    query = f"SELECT seq, kind, entry, ran, strength, measured, info, digests, body FROM events WHERE {condition}"
    for seq, kind, entry, ran, strength, measured, info, digests, body in connection.execute(query, arguments):
        events.append(event := _KINDS[kind].model_validate_json(body))
        fields = vars(event)  # A copy of each would cost as much as reading it.
        fields.update(shared(entry, ran, strength), seq=seq)
        if measured:
            fields.update(measurements=unpacked(measured), info=info and infos(info), digests=digest_tables(digests))
    return events


def needed_events(connection: sqlite3.Connection) -> list[AnyEvent]:
    """They give the same standing and incidents as all would, and do not grow in number with the runs."""
    return _read(connection, "needed ORDER BY seq")


def _distinct(connection: sqlite3.Connection, column: str, known: str, values: Iterable[str]) -> set[str]:
    query = f"SELECT DISTINCT {column} FROM events WHERE needed AND {known} {_AMONG}"
    return {row[0] for row in connection.execute(query, [json.dumps(list(values))]) if row[0] is not None}


def events_around(
    connection: sqlite3.Connection, subjects: Iterable[str], nodes: Iterable[str], run: str = ""
) -> list[AnyEvent]:
    """Those of these subjects, of whatever has shared a node with them or been on these, and of this run so far."""
    names = set(subjects)
    names |= subjects_on(connection, {*nodes, *nodes_of(connection, names)})
    wanted = f"SELECT seq FROM events WHERE needed AND subject {_AMONG} UNION SELECT seq FROM events WHERE run = ?"
    return in_order(_read(connection, f"seq IN ({wanted}) ORDER BY seq", json.dumps(list(names)), run))


def events_of_the_troubled(connection: sqlite3.Connection, nodes: set[str], ids: set[str], run: str) -> list[AnyEvent]:
    """As `events_around`, but only where something has been found."""
    return events_around(connection, troubled_among(connection, ids | subjects_on(connection, nodes)), (), run)


def troubled_among(connection: sqlite3.Connection, subjects: Iterable[str]) -> set[str]:
    query = f"SELECT subject FROM events WHERE needed AND lasting AND needed = {FOR_STANDING} AND subject {_AMONG}"
    return {row[0] for row in connection.execute(query, [json.dumps(list(subjects))])}


def nodes_of(connection: sqlite3.Connection, subjects: Iterable[str]) -> set[str]:
    return _distinct(connection, "node", "subject", subjects)


def subjects_on(connection: sqlite3.Connection, nodes: Iterable[str]) -> set[str]:
    """With the cards that have left."""
    return _distinct(connection, "subject", "node", nodes)


def subjects_elsewhere(connection: sqlite3.Connection, node: str) -> set[str]:
    """The other nodes, and the cards that have never been on this one."""
    every = connection.execute("SELECT subject, node FROM events WHERE needed AND node != ?", [node])
    return {name for row in every for name in row} - subjects_on(connection, [node])


def last_seq(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0])


def lasting_since(connection: sqlite3.Connection, seq: int) -> list[AnyEvent]:
    return _read(connection, "seq > ? AND +lasting AND +needed", seq)


def answering_events(connection: sqlite3.Connection, subjects: Iterable[str]) -> list[AnyEvent]:
    """Those that answered a finding and are needed no more. Another store may still hold the finding."""
    return _read(
        connection, f"NOT needed AND subject {_AMONG} AND +run IN (SELECT run FROM answers)", json.dumps(list(subjects))
    )


def outliving(connection: sqlite3.Connection, runs: Iterable[str]) -> list[AnyEvent] | None:
    """The needed events that no report will hold once these runs are gone. None if those runs do not bear on them."""
    ids = json.dumps(list(runs))
    bearing = (
        f"SELECT 1 FROM answers WHERE run {_AMONG} UNION ALL SELECT 1 FROM events WHERE needed AND holder {_AMONG}"
    )
    if ids == "[]" or not connection.execute(bearing, [ids, ids]).fetchone():
        return None
    return _read(connection, f"needed AND (holder {_AMONG} OR holder NOT IN (SELECT id FROM runs))", ids)


def events_between(connection: sqlite3.Connection, nodes: Collection[str], start: datetime) -> list[AnyEvent]:
    """Of these nodes and their cards: those that are needed, and all that the store still has from `start` on."""
    needed = events_around(connection, (), nodes)
    recent = f"NOT needed AND subject {_AMONG} AND +entry IN (SELECT number FROM entries WHERE ended >= ?)"
    subjects = json.dumps(list({event.subject.id for event in needed}))
    return in_order([*needed, *_read(connection, recent, subjects, as_ticks(start))])


def cohort_evidence(connection: sqlite3.Connection, cohort: str, suite: str, most: int) -> list[Evidence]:
    """Newest first."""
    events = _read(connection, "needed AND cohort = ? AND suite = ? ORDER BY seq DESC LIMIT ?", cohort, suite, most)
    return [event for event in events if isinstance(event, Evidence)]


def lacking(connection: sqlite3.Connection, brought: Sequence[AnyEvent]) -> list[AnyEvent]:
    """Of the events that a report carries, those that this store does not have already."""

    def is_known(event: AnyEvent) -> bool:
        if event.entry.guessed and isinstance(event, Evidence):
            table, column = ("verdicts", "device") if event.subject.kind == "device" else ("node_verdicts", "node")
            query, values = f"SELECT 1 FROM {table} WHERE {column} = ? AND run = ?", [event.subject.id, event.run]
        else:
            query, values = "SELECT 1 FROM files WHERE entry = ?", [event.entry.id]
        return event.kind != "repair" and connection.execute(query, values).fetchone() is not None

    if not (others := [event for event in brought if not is_known(event)]):
        return []
    ids = json.dumps(list({event.entry.id for event in others}))
    held = set(map(identity, _read(connection, f"entry IN (SELECT number FROM entries WHERE id {_AMONG})", ids)))
    return [event for event in others if identity(event) not in held]


def _superseded(connection: sqlite3.Connection, new: Sequence[AnyEvent], earlier: Sequence[AnyEvent]) -> list[AnyEvent]:
    """An event that comes late falls among those that later ones had made needless, and they may bear on it."""
    troubled = {event.subject for event in (*new, *earlier) if has_lasting(event)}
    held = grouped((event for event in earlier if event.subject in troubled), lambda event: event.subject)
    late = {event.subject.id for event in new if not all(is_after(event, old) for old in held.get(event.subject, ()))}
    loaded = {event.seq for event in earlier}
    events = _read(connection, f"NOT needed AND subject {_AMONG}", json.dumps(list(late))) if late else ()
    return [event for event in events if event.seq not in loaded]


def append(
    connection: sqlite3.Connection,
    new: Sequence[AnyEvent],
    earlier: Sequence[AnyEvent],
    now: datetime,
    holder: str | None = None,
) -> None:
    """`earlier` are the `events_around` the new ones, and `holder` is the run whose file has them."""
    last = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
    new = [event.model_copy(update={"seq": seq}) for seq, event in enumerate(new, (last[0] if last else 0) + 1)]
    earlier = [*earlier, *_superseded(connection, new, earlier)]
    touched = {event.subject.id for event in new}
    states = standing([*earlier, *new], Policy(now=now))
    changed = {
        subject: state for subject, state in states.items() if touched.intersection((subject.id, *state.aliases))
    }
    touched.update(name for subject, state in changed.items() for name in (subject.id, *state.aliases))
    needed = _needs(states.values())
    _note_needs(connection, {event.seq: needed.get(event.seq, 0) for event in earlier if event.subject.id in touched})
    _note_answers(connection, changed.values())

    entries = {event.entry.id: event.entry for event in in_order(new)}
    numbers = {name: number_of(connection, entry) for name, entry in entries.items()}
    evidence = [event for event in new if isinstance(event, Evidence)]
    cases = {ran: text_id(connection, json.dumps(sorted(ran))) for ran in {event.ran for event in evidence}}
    strengths = {event.strength.work: event.strength for event in evidence}
    works = {work: text_id(connection, strength.model_dump_json()) for work, strength in strengths.items()}
    packed = packer(connection)
    rows = (
        (
            event.seq,
            event.kind,
            *event.subject,
            *(getattr(event, name, None) for name in ("run", "node", "suite")),
            event.cohort if isinstance(event, Evidence) and not event.is_copy else None,
            cases[event.ran] if isinstance(event, Evidence) else None,
            needed.get(event.seq, 0),
            event.model_dump_json(exclude=_IN_COLUMNS, exclude_defaults=True),
            numbers[event.entry.id],
            works[event.strength.work] if isinstance(event, Evidence) else None,
            holder,
            has_lasting(event),
            *(_columns(event, packed) if isinstance(event, Evidence) else (None, None, None)),
        )
        for event in new
    )
    connection.executemany(f"INSERT INTO events VALUES ({', '.join('?' * 18)})", rows)
    note_change(connection)


def _needs(states: Collection[Standing]) -> dict[int, int]:
    needs = {seq: FOR_INCIDENTS for state in states for seq in state.remembered}
    return needs | {seq: FOR_STANDING for state in states for seq in state.needed}


def _columns(event: Evidence, packed: Callable[[Mapping[str, float]], bytes]) -> tuple[bytes, str | None, str]:
    info = event.info.model_dump_json(exclude_defaults=True) if event.info else None
    return packed(event.measurements), info, json.dumps(event.digests)


def append_one(connection: sqlite3.Connection, event: AnyEvent, now: datetime) -> None:
    if lacking(connection, [event]):
        append(connection, [event], events_around(connection, [event.subject.id], []), now)
    else:  # It is now in a file of its own, and needs no report to hold it.
        number = number_of(connection, event.entry)
        connection.execute("UPDATE events SET holder = NULL WHERE entry = ?", [number])


def reconsider(connection: sqlite3.Connection, now: datetime) -> None:
    """An earlier release let a short run answer and displace a long one, so more is needed than it noted."""
    troubled = "subject IN (SELECT subject FROM events WHERE lasting)"
    longest = """seq IN (SELECT max(seq) FROM events WHERE json_extract(body, '$.complete')
        AND json_extract(body, '$.drill') IS NULL GROUP BY subject, suite, strength)"""
    connection.execute(f"UPDATE events SET needed = 1 WHERE NOT needed AND ({troubled} OR {longest})")
    for (name,) in connection.execute("SELECT DISTINCT subject FROM events WHERE lasting").fetchall():
        own = _read(connection, "needed AND subject = ?", name)
        states = standing(own, Policy(now=now)).values()
        _note_needs(connection, dict.fromkeys((event.seq for event in own), 0) | _needs(states))
        _note_answers(connection, states)


def _note_needs(connection: sqlite3.Connection, needs: dict[int, int]) -> None:
    rows = ((need, seq, need) for seq, need in needs.items())
    connection.executemany("UPDATE events SET needed = ? WHERE seq = ? AND needed != ?", rows)


def _note_answers(connection: sqlite3.Connection, states: Iterable[Standing]) -> None:
    answers = {(later.run, source.entry.id) for state in states for source, later in state.answered}
    connection.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", answers)


def keep_facts(connection: sqlite3.Connection, report: Report) -> None:
    work = text_id(connection, Work(cases=report.cases, metrics=report.metrics).model_dump_json())
    connection.execute(
        "UPDATE runs SET facts = ?, work = ?, saved = 1 + coalesce((SELECT max(saved) FROM runs), 0) WHERE id = ?",
        [report.facts().model_dump_json(exclude_defaults=True), work, report.run.id],
    )


def run_facts(connection: sqlite3.Connection, run_ids: Iterable[str]) -> dict[str, RunFacts]:
    """Of these runs and of the last one saved, in the order of saving."""
    wanted = f"id {_AMONG} OR saved = (SELECT max(saved) FROM runs)"
    query = f"SELECT id, facts, work FROM runs WHERE ({wanted}) AND facts IS NOT NULL ORDER BY +saved"
    works: dict[int, Work] = {}
    by_run = {}
    for run_id, facts, work in connection.execute(query, [json.dumps(list(run_ids))]).fetchall():
        if work not in works:
            works[work] = Work.model_validate_json(text_of(connection, work))
        by_run[run_id] = RunFacts.model_validate_json(facts).model_copy(update=vars(works[work]))
    return by_run
