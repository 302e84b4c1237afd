"""Amounts as people type them. Each function raises ValueError with the cause."""

import re

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+"
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_LONGEST = 40


def seconds(typed: str) -> float:
    """`90s`, `10 min`, `1h 30m`. A bare number is minutes."""
    text = typed.strip().casefold()
    part = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
    if len(text) <= _LONGEST:
        if re.fullmatch(_NUMBER, text):
            return _number(text) * 60
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
        units = [
            _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else "") for _, unit in parts
        ]
        if parts and all(units):
            return sum(_number(count) * (unit or 0) for (count, _), unit in zip(parts, units, strict=True))
    raise ValueError(f"“{typed.strip()[:_LONGEST]}” is not a length of time. Write it like 90s, 10m or 1h 30m.")


def _number(text: str) -> float:
    return float(text.replace(",", ""))
