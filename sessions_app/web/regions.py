"""A region is a part of a page that stays live: a list of fragments, each an element with an id.

The same function draws it for a page load and for a push. Its address is its name and its parameters, as in a URL.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any
from urllib.parse import parse_qsl

from asgiref.sync import async_to_sync
from markupsafe import Markup

from sessions_app.models import Role
from sessions_app.queries.params import Params, link
from sessions_app.web.fragments import Fragments, is_parting, ticket_for

Draw = Callable[[Params], Any]  # It returns Fragments, and is async if it has to ask OpenCode.


@dataclass(frozen=True)
class Region:
    draw: Draw
    topics: tuple[str, ...]  # The hub's topics that redraw it. The parameters fill in their {placeholders}.
    pace: float  # The least time between two drawings, in seconds.
    every: float | None  # The most time between two drawings, for a region that changes with the clock.
    role: Role
    on_load: bool  # If this is false, the region is served empty and the socket fills it.

    def topics_for(self, params: Params) -> Iterable[str]:
        return (topic.format_map(params) for topic in self.topics)


REGIONS: dict[str, Region] = {}


def region(
    *topics: str, pace: float = 0.25, every: float | None = None, role: Role = Role.VIEWER, on_load: bool = True
) -> Callable[[Draw], Draw]:
    def register(draw: Draw) -> Draw:
        REGIONS[draw.__name__] = Region(draw, topics, pace, every, role, on_load)
        return draw

    return register


def at_address(address: str) -> tuple[Region, Params]:
    """Return the region and the parameters that an address names. Raise KeyError if there is no such region."""
    name, _, query = address.partition("?")
    return REGIONS[name], dict(parse_qsl(query))


def live(
    name: str,
    params: Params | None = None,
    attributes: str = "",
    *,
    element: str = "div",
    later: bool = False,
    **more: str,
) -> Markup:
    """Draw a region inside the element that the page's socket keeps up to date. `later` leaves it to the socket."""
    address = link(name, params, **more)
    drawn, wanted = at_address(address)
    draw = async_to_sync(drawn.draw) if iscoroutinefunction(drawn.draw) else drawn.draw
    found: Fragments = draw(wanted) if drawn.on_load and not later else {}
    fragments = [html for html in found.values() if not is_parting(html)]
    marks = Markup('data-region="{}" data-served="{}"').format(address, ticket_for(found))
    return Markup("".join([f"<{element} {marks} {attributes}>", *fragments, f"</{element}>"]))
