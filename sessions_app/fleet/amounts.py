"""Amounts as people type them. Each function raises ValueError with the cause."""

import re

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d*)?|\.\d+"
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_LONGEST = 40


def seconds(typed: str, bare: int = 60) -> float:
    """`90s`, `10 min`, `1h 30m`. A bare number is so many times `bare` seconds."""
    text = typed.strip().casefold()
    part = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
    if len(text) <= _LONGEST:
        if re.fullmatch(_NUMBER, text):
            return _number(text) * bare
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
        units = [
            _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else "") for _, unit in parts
        ]
        if parts and all(units):
            return sum(_number(count) * (unit or 0) for (count, _), unit in zip(parts, units, strict=True))
    raise ValueError(f"“{typed.strip()[:_LONGEST]}” is not a length of time. Write it like 90s, 10m or 1h 30m.")


def _number(text: str) -> float:
    return float(text.replace(",", ""))


_SCALES = {"": 1, "k": 1e3, "m": 1e6, "million": 1e6, "b": 1e9}


def scaled(typed: str, unit: str, example: str) -> float:
    """A number with an optional k, M or B. `unit` is a pattern for what may be written before or after it."""
    found = re.fullmatch(rf"(?:{unit})?\s*({_NUMBER})\s*(k|million|m|b|)\s*(?:{unit})?", typed.strip().casefold()[:99])
    if not found:
        raise ValueError(f"“{typed.strip()[:_LONGEST]}” is not an amount that can be read. Write it like {example}.")
    return _number(found[1]) * _SCALES[found[2]]


def whole(typed: str, unit: str = "", example: str = "20") -> int:
    count = round(scaled(typed, unit, example), 3)
    if count != int(count):
        raise ValueError(f"“{typed.strip()}” is not a whole number. Write it like {example}.")
    return int(count)


def cap(kind: str, typed: str) -> float | None:
    """One of a budget's caps. Nothing typed is no cap."""
    if not typed.strip():
        return None
    match kind:
        case "usd":
            return scaled(typed, r"(?:us)?\$|usd|dollars?", "$5 or 2.50")
        case "tokens":
            return whole(typed, "tok(?:ens?)?", "2M or 500k")
        case "minutes":
            return seconds(typed) / 60
    return whole(typed, "subagents?")
