"""Rules about the question tool's forms."""

from collections.abc import Mapping
from typing import Any

Detail = Mapping[str, Any]


def default_answer(detail: Detail) -> dict[str, Any] | None:
    """Each field's own default, or its one recommended option. None if a field has neither: that would be a guess."""
    answer = {}
    for field in detail["fields"]:
        marked = [
            option["value"] for option in field.get("options", ()) if "(recommended)" in option["label"].casefold()
        ]
        if field.get("default") not in (None, "", []):
            answer[field["key"]] = field["default"]
        elif len(marked) == 1:
            answer[field["key"]] = marked if field["type"] == "multiselect" else marked[0]
        else:
            return None
    return answer


def gist(detail: Detail) -> list[tuple[str, set[str]]]:
    """The same for two forms that ask and offer the same, whatever their letter case, spacing or final punctuation."""
    return [
        (
            _plain(field.get("description") or field.get("title", "")),
            {_plain(option["label"]) for option in field.get("options", ())},
        )
        for field in detail["fields"]
    ]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip("?.! ")
