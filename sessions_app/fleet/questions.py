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


def gist(detail: Detail) -> list[str]:
    """The same for two forms that ask the same, whatever their letter case, spacing or final punctuation."""
    asked = (field.get("description") or field.get("title", "") for field in detail["fields"])
    return [" ".join(text.casefold().split()).rstrip("?.! ") for text in asked]
