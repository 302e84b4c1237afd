from sessions_app.opencode.text import storable

TEXT_CHARS = 8_000


class Refusal(Exception):
    """A command that will not be carried out. The message names the cause, and the next step if there is one."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


def clean_text(typed: str, what: str, *, required: bool = False) -> str:
    """Line breaks and indentation stay; only a browser's CRLF, and blank edges, go."""
    text: str = storable(typed).replace("\r\n", "\n").rstrip().lstrip("\n")
    if required and not text:
        raise Refusal(f"Write {what} first.", 422)
    if len(text) > TEXT_CHARS:
        raise Refusal(f"That is {len(text):,} characters, and {what} can have {TEXT_CHARS:,} at most.", 422)
    return text
