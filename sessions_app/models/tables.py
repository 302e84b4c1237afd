"""Reads and writes for the hot paths. The ORM takes longer to build these statements than the database to run them."""

import functools
import json
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, models
from django.db.backends.signals import connection_created
from django.db.models.base import ModelState
from django.dispatch import receiver

Row = TypeVar("Row", bound=models.Model)
_IDS_AT_ONCE = 500
STORE_LOCK = 0x666C6565_74646B03
FROZEN_SECONDS = 3  # after which PostgreSQL takes the lock from a process that has stopped in the middle
_ROWS_AT_ONCE = 2000
_parse = json.JSONDecoder().raw_decode  # On short values, `json.loads` takes twice as long.


class Table(Generic[Row]):
    def __init__(self, model: type[Row], deferred: Collection[str] = ()) -> None:
        """As with the ORM's `defer`, a column in `deferred` is read only if it is used."""
        self.model = model
        fields = [field for field in model._meta.concrete_fields if field.attname not in deferred]
        self.columns = [field.attname for field in fields]
        self.values: Callable[[Row], tuple[Any, ...]] = operator.attrgetter(*self.columns)
        self._json = [index for index, field in enumerate(fields) if isinstance(field, models.JSONField)]
        self._flags = [index for index, field in enumerate(fields) if isinstance(field, models.BooleanField)]
        self._name = model._meta.db_table
        self._select = f"SELECT {_listed(self.columns)} FROM {self._name} WHERE "

    def where(self, condition: str, *params: Any) -> list[Row]:
        """`condition` is SQL from the code; anything else goes in `params`."""
        return [self._row(list(values)) for values in rows_of(self._select + condition, *params)]

    def having(self, column: str, wanted: Collection[Any], condition: str = "TRUE") -> list[Row]:
        found = (self.where(f"{column} IN ({marks(chunk)}) AND {condition}", *chunk) for chunk in chunks(wanted))
        return [row for rows in found for row in rows]

    def delete(self, ids: Collection[str | int]) -> None:
        for chunk in chunks(ids):
            with connection.cursor() as cursor:
                cursor.execute(f"DELETE FROM {self._name} WHERE id IN ({marks(chunk)})", chunk)

    def _row(self, values: list[Any]) -> Row:
        for index in self._json:
            values[index] = values[index] and _parse(values[index])[0]
        for index in self._flags:
            values[index] = bool(values[index])
        # As unpickling does it: `from_db` sends two signals and sets each field by itself, which is slower.
        row, state = self.model.__new__(self.model), ModelState()
        state.adding, state.db = False, DEFAULT_DB_ALIAS
        row.__dict__.update(zip(self.columns, values, strict=True), _state=state)
        return row

    def save(self, rows: Iterable[Row]) -> None:
        """Insert them, or overwrite them whole."""
        updates = [f'"{column}" = excluded."{column}"' for column in self.columns if column != "id"]
        self._upsert(self.columns, ["id"], updates, [self._stored(row) for row in rows])

    def _stored(self, row: Row) -> list[Any]:
        values = list(self.values(row))
        for index in self._json:
            values[index] = None if values[index] is None else json.dumps(values[index], separators=(",", ":"))
        return values

    def add(self, keys: Sequence[str], sums: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Add to the sums of the rows with these keys, making those that are missing."""
        updates = [f'"{column}" = {self._name}."{column}" + excluded."{column}"' for column in sums]
        self._upsert([*keys, *sums], keys, updates, rows)

    def _upsert(self, columns: Sequence[str], keys: Sequence[str], updates: list[str], rows: Sequence[Any]) -> None:
        self.insert(columns, rows, f"ON CONFLICT ({_listed(keys)}) DO UPDATE SET {', '.join(updates)}")

    def insert(self, columns: Sequence[str], rows: Sequence[Any], ending: str = "") -> None:
        if rows:
            insert = f"INSERT INTO {self._name} ({_listed(columns)}) VALUES ({marks(columns)})"
            with connection.cursor() as cursor:
                cursor.executemany(f"{insert} {ending}", rows)


def rows_of(query: str, *params: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(query, params)
        return list(cursor.fetchall())


@receiver(connection_created)
def _without_jit(connection: Any, **_: Any) -> None:
    """PostgreSQL would spend 140 ms on compiling a query for a range's edges, which then takes 1 ms."""
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET jit = off")


def take_turn() -> None:
    """Sums grow by what has changed since it was read, so two writers at once would count a step twice.

    SQLite has one writer anyway. On PostgreSQL, a leader that froze and thawed may still be writing.
    """
    if connection.vendor == "postgresql":
        patience = f"set_config('idle_in_transaction_session_timeout', '{FROZEN_SECONDS}s', true)"
        rows_of(f"SELECT {patience}, pg_advisory_xact_lock({STORE_LOCK})")


def batches_of(query: str, *params: Any) -> Iterator[list[tuple[Any, ...]]]:
    """Read a result of any size, a part at a time."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(query, params)
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows


def chunks(wanted: Collection[Any]) -> list[list[Any]]:
    values = list(wanted)
    return [values[start : start + _IDS_AT_ONCE] for start in range(0, len(values), _IDS_AT_ONCE)]


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def marks(values: Collection[Any]) -> str:
    return ", ".join(["%s"] * len(values))


_table = functools.cache(Table)


def table(model: type[Row]) -> Table[Row]:
    return _table(model)


def upsert(rows: Sequence[models.Model]) -> None:
    """Insert rows of one model, or overwrite them whole. This is the ORM's way, for all but the hot paths."""
    if rows:
        model = type(rows[0])
        fields = [field.name for field in model._meta.concrete_fields if not field.primary_key]
        model._default_manager.bulk_create(rows, update_conflicts=True, update_fields=fields, unique_fields=["id"])
