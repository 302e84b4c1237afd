import time


def until(condition, seconds=15):
    """Wait for `condition()` to be truthy, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


def becomes(read, expected, seconds=15):
    """Wait for `read()` to equal `expected`."""
    deadline = time.monotonic() + seconds
    while (value := read()) != expected:
        assert time.monotonic() < deadline, f"{value!r} did not become {expected!r} in {seconds} s"
        time.sleep(0.02)
