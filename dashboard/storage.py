"""Opens the data folder and its database for a command."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from dashboard import folders
from dashboard.folders import Problem


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Two processes that serve one folder would each enforce its holds and rules."""
    folders.prepare(folder)
    try:
        held = filelock.FileLock(folder / "serving.lock", mode=0o600).acquire(timeout=0)
    except filelock.Timeout:
        where = f"It listens at {noted_url()}, and `fleetdeck link` signs you in there."
        raise Problem(f"another fleetdeck is using {folder}. {where}") from None
    with held:
        yield


def note_url(url: str) -> None:
    (folders.data_dir() / "url").write_text(url)


def noted_url() -> str:
    note = folders.data_dir() / "url"
    return note.read_text() if note.exists() else ""


def mark_as_demo(folder: Path) -> None:
    if (folder / "fleetdeck.sqlite3").exists() and not (folder / "demo").exists():
        raise Problem(f"{folder} holds real data, which the demo must not mix with. Leave out --data-dir.")
    folders.prepare(folder)
    (folder / "demo").touch()


def open_database() -> None:
    """Set Django up, and bring the database to this release's format."""
    import django
    from django.core.management import call_command
    from django.db import DatabaseError, connection
    from django.db.migrations.executor import MigrationExecutor

    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup(set_prefix=False)
    try:
        with filelock.FileLock(folders.data_dir() / "migrating.lock", mode=0o600):
            executor = MigrationExecutor(connection)
            if executor.migration_plan(executor.loader.graph.leaf_nodes()):
                call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
    except DatabaseError as error:
        raise Problem(f"cannot open the database in {folders.data_dir()}: {error}.") from None
