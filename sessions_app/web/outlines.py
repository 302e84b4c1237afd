"""What a tab has of a region, so that a push need carry only the difference."""

import json
import secrets
from collections import OrderedDict
from typing import NamedTuple

Fragments = dict[str, str]
PARTING = " data-parting"  # marks a fragment that only replaces one already on screen, and then goes
MOST_SERVED = 256


class Outline(NamedTuple):
    hashes: dict[str, int]
    order: list[tuple[str, bool]]  # and whether each is parting: one that no longer is may have to be put back


def is_parting(html: str) -> bool:
    return PARTING in html[: html.find(">")]


def outline_of(fragments: Fragments) -> Outline:
    order = [(key, is_parting(html)) for key, html in fragments.items()]
    return Outline({key: hash(html) for key, html in fragments.items()}, order)


def difference(address: str, fragments: Fragments, now: Outline, had: Outline | None) -> str:
    """As JSON."""
    changed = {key: fragments[key] for key, mark in now.hashes.items() if had is None or had.hashes.get(key) != mark}
    order = None if had and had.order == now.order else list(fragments)
    return json.dumps({"region": address, "order": order, "changed": changed}, ensure_ascii=False)


_served: OrderedDict[str, Outline] = OrderedDict()


def note_served(fragments: Fragments) -> str:
    """Returns a ticket, which the page's socket hands in so that it is not sent the same again."""
    _served[ticket := secrets.token_hex(6)] = outline_of(fragments)
    if len(_served) > MOST_SERVED:
        _served.popitem(last=False)
    return ticket


def served_with(ticket: str) -> Outline | None:
    """None if the page is old, or came from another process."""
    return _served.pop(ticket, None)
