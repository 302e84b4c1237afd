"""Each flag is also a variable, which is how it reaches the settings."""

import os


def option(name: str, default: str = "") -> str:
    return os.environ.get(f"FLEETDECK_{name}", "").strip() or default
