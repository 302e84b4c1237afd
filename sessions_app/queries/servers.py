from collections.abc import Collection

from sessions_app.fleet.headroom import Window, is_current
from sessions_app.models import Gate, Server
from sessions_app.models.tables import table


def followed() -> list[Server]:
    return table(Server).where("followed ORDER BY id")


def followed_gates() -> list[Gate]:
    return table(Gate).where("id IN (SELECT id FROM sessions_app_server WHERE followed) ORDER BY id")


def headroom(servers: Collection[Server], now: int) -> list[Window]:
    """Return the latest reading of each limit that still says something. Servers often share a provider's."""
    from_headers = Gate.objects.filter(id__in=[server.id for server in servers]).values_list("headroom", flat=True)
    windows = [window for listed in (*from_headers, *(server.plan or () for server in servers)) for window in listed]
    latest = {(one["source"], one["name"]): one for one in sorted(windows, key=lambda one: one["read"])}
    return [window for _, window in sorted(latest.items()) if is_current(window, now)]
