"""The fork's record of attempts: its `route_attempt` table, or else its attempts API.

The file also holds credentials, so it is opened read-only, never copied, and only named columns are selected.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from pydantic import Field

from sessions_app.opencode import facts, wire
from sessions_app.opencode.text import storable

ROWS_AT_ONCE = 1000
BUSY_SECONDS = 1
_NEEDED = (
    "id",
    "session_id",
    "assistant_message_id",
    "provider_id",
    "model_id",
    "outcome",
    "time_started",
    "time_ended",
)
_IF_THERE = ("route_id", "variant", "error_status", "error_tag", "error_message")


class LedgerProblem(Exception):
    """The message says why attempts are missing."""


class Row(wire.Wire):
    id: int
    session_id: str = ""
    step_id: str = Field("", alias="assistantMessageID")
    route_id: wire.Name = ""
    provider_id: wire.Name
    model_id: wire.Name
    variant: wire.Name | None = None
    outcome: wire.Name
    time_started: wire.Moment
    time_ended: wire.Moment
    error_status: int | None = None
    error_tag: wire.Name = ""
    error_message: wire.Name = ""

    def fact(self, *, inferred: bool) -> facts.AttemptSeen | None:
        """None for a success, which says nothing that its step does not, and for a request outside any step."""
        if self.outcome == "success" or not self.session_id or not (inferred or self.step_id):
            return None
        leaf = str(wire.ModelRef.model_construct(provider_id=self.provider_id, id=self.model_id, variant=self.variant))
        times = (int(self.time_started), int(self.time_ended))
        error = (self.error_status, self.error_message or self.error_tag)
        return facts.AttemptSeen(
            "", self.id, self.session_id, self.step_id, self.route_id, leaf, self.outcome, *times, *error
        )


def local_file() -> Path:
    folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "opencode")
    return folder / (os.environ.get("OPENCODE_DB") or "opencode.db")


def read_file(path: Path, after: int) -> tuple[list[facts.AttemptSeen], int]:
    """The next attempts, and the id to go on from. Blocks."""
    if not path.is_file():
        raise LedgerProblem(f"There is no ledger at {path}. Give its place with --ledger.")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", BUSY_SECONDS, uri=True)) as file:
            file.text_factory = lambda raw: raw.decode(errors="replace")
            present = {column[1] for column in file.execute("PRAGMA table_info(route_attempt)")}
            if missing := [column for column in _NEEDED if column not in present]:
                lack = f"its route_attempt table has no {missing[0]}" if present else "it has no route_attempt table"
                raise LedgerProblem(f"The ledger {path} is not from a fork recent enough: {lack}.")
            last = file.execute("SELECT coalesce(max(id), 0) FROM route_attempt").fetchone()[0]
            columns = [column for column in (*_NEEDED, *_IF_THERE) if column in present]
            where = "id > ? AND id <= ? AND outcome != 'success' ORDER BY id LIMIT ?"
            start = after if after <= last else 0  # the file has been replaced
            query = f"SELECT {', '.join(columns)} FROM route_attempt WHERE {where}"
            rows = file.execute(query, (start, last, ROWS_AT_ONCE)).fetchall()
    except sqlite3.Error as error:
        raise LedgerProblem(f"The ledger {path} cannot be read: {error}.") from None
    found = []
    for row in rows:
        values = {
            name.replace("assistant_message", "step"): v for name, v in zip(columns, row, strict=True) if v is not None
        }
        with contextlib.suppress(ValueError):
            found.append(Row.model_validate(storable(values), by_name=True).fact(inferred=False))
    return [fact for fact in found if fact], rows[-1][0] if len(rows) == ROWS_AT_ONCE else last
