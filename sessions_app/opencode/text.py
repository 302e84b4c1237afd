"""Makes what agents write safe to store, and small enough to show."""

import json
import re
from typing import Any

# SQLite and pydantic refuse a lone surrogate, and PostgreSQL refuses NUL.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_UNSTORABLE_ESCAPE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")


def storable(value: Any) -> Any:
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, list):
        return [storable(item) for item in value]
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return value


def load_json(text: str) -> Any:
    value = json.loads(text)
    return storable(value) if _UNSTORABLE_ESCAPE.search(text) else value


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else "…" + text[1 - limit :]


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text[: limit * 4].split()), limit)
