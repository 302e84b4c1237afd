from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sessions_app.opencode.text import storable

TEXT_CHARS = 8_000
Shape = TypeVar("Shape", bound=BaseModel)


class Refusal(Exception):
    """A command that will not be carried out. The message names the cause, and the next step if there is one."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


def clean_text(typed: str, what: str, *, required: bool = False, most: int = TEXT_CHARS) -> str:
    """Line breaks and indentation stay; only a browser's CRLF, and blank edges, go."""
    text: str = storable(typed).replace("\r\n", "\n").rstrip().lstrip("\n")
    if required and not text:
        raise Refusal(f"Write {what} first.", 422)
    if len(text) > most:
        raise Refusal(f"That is {len(text):,} characters, and {what} can have {most:,} at most.", 422)
    return text


def validated(shape: type[Shape], values: Mapping[str, Any]) -> Shape:
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}." for problem in error.errors()[:5])
        raise Refusal(" ".join(problems), 422) from None
