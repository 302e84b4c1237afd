"""The Django project: settings, URLs, ASGI and the `fleetdeck` command."""
