"""Collects the static files, hashed and compressed, when they have changed."""

import hashlib

from django.conf import settings
from django.core.management import call_command


def collect_static() -> None:
    files = sorted(path for path in (settings.ASSETS / "static").rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()
    stamp = settings.STATIC_ROOT.with_name(f"static-{digest[:16]}")
    if not stamp.exists():
        for old in stamp.parent.glob("static-*"):
            old.unlink()
        call_command("collectstatic", interactive=False, clear=True, verbosity=0)
        stamp.touch()
