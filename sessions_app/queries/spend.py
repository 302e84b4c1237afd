"""Reads spend for any range and any split: the kept sums for its whole quarter-hours, and the steps for its edges."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from django.db import connection

from sessions_app.fleet.money import DAY, GRAINS, KEPT, QUARTER, STEPLESS, UNDATED, Grain, Tally, booked_at, tallies_of
from sessions_app.fleet.prices import Prices, estimate, model_of
from sessions_app.fleet.served import ARROW
from sessions_app.models import Leaf, Step
from sessions_app.models.tables import marks, rows_of, table
from sessions_app.opencode.facts import Usage
from sessions_app.queries import prices

Span = tuple[int, int]  # from, and up to but not including
Where = Mapping[str, Sequence[Any]]  # a dimension, and the values that it may have
Key = tuple[Any, ...]  # a span's index, and a value for each dimension of a split
USAGE, HEALTH = KEPT[:8], KEPT[8:]
_FINEST = GRAINS[-1]
UNDATED_SPAN = (UNDATED, UNDATED + DAY)  # a whole day, so that the coarsest sums can answer for it
SERVED_BY = f"CASE served WHEN '' THEN leaf ELSE leaf || '{ARROW}' || served END"
_PLAIN = "error = '' AND CAST(attempts AS text) = '[]'"  # one attempt, which succeeded
_TIMED = f"{_PLAIN} AND streamed >= dispatched AND dispatched > 0"
# The ended steps, in the shape of kept sums. The health of those that are not plain is worked out in Python.
_STEPS = f"""(
    SELECT {STEPLESS.id} AS grain, ended AS start, server, directory, root_id, agent, {SERVED_BY} AS leaf,
        {", ".join(Usage._fields)}, 1 AS steps,
        CASE cost WHEN 0 THEN input + output + reasoning + cache_write ELSE 0 END AS unpriced,
        CASE WHEN {_TIMED} THEN streamed - dispatched ELSE 0 END AS model_ms,
        CASE WHEN {_TIMED} THEN 1 ELSE 0 END AS timed, CASE WHEN {_PLAIN} THEN 1 ELSE 0 END AS attempts,
        {", ".join(f"0 AS {figure}" for figure in HEALTH[3:])}
    FROM sessions_app_step)"""


def pieces(start: int, end: int, grains: Sequence[Grain]) -> Iterator[tuple[int, int, int]]:
    """Cover a span with the fewest rows: `(grain, from, to)`, whole days in the middle and finer ones at the edges."""
    if start >= end:
        return
    grain, *finer = grains
    first, last = -(-start // grain.span) * grain.span, end // grain.span * grain.span
    if not finer:
        yield grain.id, start, end
    elif first >= last:
        yield from pieces(start, end, finer)
    else:
        yield from pieces(start, first, finer)
        yield grain.id, first, last
        yield from pieces(last, end, finer)


def statement(spans: Sequence[Span], by: Sequence[str], where: Where, figures: Sequence[str]) -> tuple[str, list[Any]]:
    """Return SQL for rows of `(span, *by, *figures)`, and its parameters. `span` is an index into `spans`."""
    grains = [grain for grain in (*GRAINS, STEPLESS) if grain.dimensions >= {*by, *where}]
    parts = [(index, *piece) for index, span in enumerate(spans) for piece in pieces(*span, grains)]
    if not parts or not all(where.values()):  # nothing can match, and SQL has no empty lists
        parts, where = [(0, 0, 0, 0)], {}
    values = ", ".join("({:d}, {:d}, {:d}, {:d})".format(*part) for part in parts)
    selects = []
    for source in [_kept(where), *([f"{_STEPS} AS spend"] if any(part[1] == STEPLESS.id for part in parts) else [])]:
        joined = f"{source} WHERE spend.grain = part.grain AND start >= first AND start < last"
        joined += _conditions(where)
        if connection.vendor == "postgresql":  # which would rather read the whole table than look each part up
            joined = f"LATERAL (SELECT * FROM {joined} OFFSET 0) AS spend"
        selects.append(f"SELECT {', '.join(['span', *by, *figures])} FROM part CROSS JOIN {joined}")
    keys = ", ".join(["span", *by])
    query = f"""
        WITH part (span, grain, first, last) AS (VALUES {values})
        SELECT {keys}, {", ".join(f"CAST(SUM({figure}) AS bigint) AS {figure}" for figure in figures)}
        FROM ({" UNION ALL ".join(selects)}) AS found GROUP BY {keys}"""
    return query, [*chain(*where.values())] * len(selects)


def summed(spans: Sequence[Span], by: Sequence[str], where: Where, figures: Sequence[str]) -> list[tuple[Any, ...]]:
    query, params = statement(spans, by, where, figures)
    return rows_of(query, *params)


def sums(spans: Sequence[Span], by: Sequence[str], where: Where, *, health: bool = False) -> list[tuple[Any, ...]]:
    """Return rows of `(the span's index, *values of by, Tally)`. The figures of HEALTH are read only with `health`."""
    split, rows = len(by) + 1, summed(spans, by, where, KEPT if health else USAGE)
    found = {row[:split]: Tally(*row[split:]) for row in rows}
    for key, tally in _health_at_edges(spans, by, where) if health else ():
        found[key] = found.get(key, Tally()).plus(tally)
    if any(tally.unpriced for tally in found.values()) and (given := prices.given()):
        for key, parts in _by_leaf(spans, by, where, given, rows).items():
            cost, tokens = estimate(given, parts)
            found[key] = found.get(key, Tally())._replace(estimated=cost, estimated_tokens=tokens)
    return [(*key, tally) for key, tally in found.items() if any(tally)]


def _by_leaf(
    spans: Sequence[Span], by: Sequence[str], where: Where, given: Prices, rows: list[tuple[Any, ...]]
) -> dict[Key, list[tuple[str, Usage, int]]]:
    """Divide each of the rows between the leaves that may have a price, which takes a query unless they name one."""
    dimensions, parts = list(dict.fromkeys([*by, "leaf"])), defaultdict(list)
    if "leaf" not in by:
        leaves = where.get("leaf") or Leaf.objects.values_list("name", flat=True)
        rows = summed(spans, dimensions, {**where, "leaf": [one for one in leaves if model_of(one) in given]}, USAGE)
    for row in rows:
        tally = Tally(*row[len(dimensions) + 1 :])
        parts[row[: len(by) + 1]].append((row[dimensions.index("leaf") + 1], tally.usage, tally.unpriced))
    return parts


def _health_at_edges(spans: Sequence[Span], by: Sequence[str], where: Where) -> Iterator[tuple[Key, Tally]]:
    for index, span in enumerate(spans):
        for grain, first, last in pieces(*span, [_FINEST, STEPLESS]):
            booked = f"ended = 0 OR ended >= %s AND ended < %s AND NOT ({_PLAIN})"
            for step in table(Step).where(booked, first, last) if grain == STEPLESS.id else ():
                for leaf, tally in tallies_of(step, Usage()) if first <= booked_at(step) < last else ():
                    values = vars(step) | {"leaf": leaf}
                    if all(values[name] in allowed for name, allowed in where.items()):
                        yield (index, *(values[name] for name in by)), tally._replace(steps=0)


def _kept(where: Where) -> str:
    """For a tree's sums, SQLite would rather sweep those of all trees than look them up."""
    by_tree = "root_id" in where and connection.vendor == "sqlite"
    return f"sessions_app_spend AS spend{' INDEXED BY spend_tree' if by_tree else ''}"


def _conditions(where: Where) -> str:
    # SQLite uses the index that leaves out the rows with no tree only if the query has that index's very words.
    named = " AND NOT (root_id = '')" if "root_id" in where else ""
    return "".join(f" AND {name} IN ({marks(allowed)})" for name, allowed in where.items()) + named


def total(span: Span, where: Where) -> Tally:
    return next((row[-1] for row in sums([span], (), where)), Tally())


def dearest_trees(span: Span, where: Where, most: int) -> list[str]:
    query, params = statement([span], ["root_id"], where, ["cost", "unpriced"])
    return [row[1] for row in rows_of(f"{query} ORDER BY 3 DESC, 4 DESC, 2 LIMIT %s", *params, most)]


def first_spend() -> int | None:
    ((first,),) = rows_of(
        "SELECT MIN(start) FROM sessions_app_spend WHERE grain = %s AND start > %s", _FINEST.id, UNDATED
    )
    return int(first) if first else None


def quarters_with_steps(span: Span, where: Where, wanted: int) -> list[Span]:
    """The latest quarter-hours in which matching steps ended: enough of them to hold `wanted` steps, if there are."""
    if not all(where.values()):
        return []
    query = f"""
        SELECT start, steps FROM {_kept(where)}
        WHERE grain = %s AND start >= %s AND start < %s AND steps > 0 {_conditions(where)}
        ORDER BY start DESC LIMIT %s"""
    rows = rows_of(query, _FINEST.id, *span, *chain(*where.values()), wanted)
    starts: dict[int, None] = {}
    for start, steps in rows:
        if wanted > 0:
            starts[start] = None
        wanted -= steps
    return [(start, start + QUARTER) for start in starts]
