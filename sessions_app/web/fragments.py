"""Compares the fragments that a tab shows with the current ones, so that a push carries only the difference."""

import hashlib
import json
import secrets
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

Fragments = dict[str, str]  # The HTML of each element of a region, by the element's id.
# A parting fragment is a last word: it replaces an element that is already on screen, and is then removed.
PARTING = " data-parting"
MOST_SERVED = 256


class Digest(NamedTuple):
    """Enough about a region's fragments to tell later which of them have changed."""

    hashes: dict[str, int]
    # Each id comes with whether it is parting, since a fragment that stops parting has to be put back on screen.
    order: list[tuple[str, bool]]


def element_id(text: str) -> str:
    """Return what can stand for any text in an element's id."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def is_parting(html: str) -> bool:
    return PARTING in html[: html.find(">")]


def digest_of(fragments: Fragments) -> Digest:
    order = [(key, is_parting(html)) for key, html in fragments.items()]
    return Digest({key: hash(html) for key, html in fragments.items()}, order)


def difference(address: str, fragments: Fragments, now: Digest, had: Digest | None) -> str:
    """Return the JSON push that brings a tab from `had` to `now`."""
    changed = {key: fragments[key] for key, mark in now.hashes.items() if had is None or had.hashes.get(key) != mark}
    order = None if had and had.order == now.order else list(fragments)
    return json.dumps({"region": address, "order": order, "changed": changed}, ensure_ascii=False)


class Kept:
    """Fragments that need no drawing again for as long as what they were drawn from stays the same."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._drawn: dict[str, tuple[object, str]] = {}

    def drawn(self, key: str, inputs: object, draw: Callable[[], str]) -> str:
        kept = self._drawn.get(key)
        if kept is None or kept[0] != inputs:
            if len(self._drawn) >= self._most:
                self._drawn.clear()
            kept = self._drawn[key] = inputs, draw()
        return kept[1]


_served: OrderedDict[str, Digest] = OrderedDict()


def ticket_for(fragments: Fragments) -> str:
    """Remember what a page was served. Its socket hands in the ticket, and is not sent the same fragments again."""
    _served[ticket := secrets.token_hex(6)] = digest_of(fragments)
    if len(_served) > MOST_SERVED:
        _served.popitem(last=False)
    return ticket


def redeem(ticket: str) -> Digest | None:
    """Return what the ticket's page was served, or None if the page is old or came from another process."""
    return _served.pop(ticket, None)
