import datetime as dt
from zoneinfo import ZoneInfo


def zone_far_from_midnight():
    """So that "today" lasts for the whole of a test. Neither is a whole number of hours from UTC."""
    return min(("Asia/Kathmandu", "Pacific/Marquesas"), key=lambda zone: abs(dt.datetime.now(ZoneInfo(zone)).hour - 12))
