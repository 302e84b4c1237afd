"""Store the sums in the order of their key, so that SQLite reads a range of them in one sweep, and index the roots."""

from typing import Any

from django.db import migrations, models


def order_sums(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor != "sqlite":
        return
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("SELECT sql FROM sqlite_master WHERE tbl_name = 'sessions_app_spend' AND sql NOT NULL ORDER BY type DESC")
        table, *indexes = (sql for (sql,) in cursor.fetchall())
        for statement in (
            "ALTER TABLE sessions_app_spend RENAME TO unordered",
            f"{table} WITHOUT ROWID",
            "INSERT INTO sessions_app_spend SELECT * FROM unordered",
            "DROP TABLE unordered",
            *indexes,
        ):
            cursor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0015_command_index")]

    operations = [
        migrations.RunPython(order_sums),
        migrations.AddIndex(
            "session",
            models.Index(
                fields=["parent_id", "tree_updated", "tree_working", "deleted", "tree_cost", "state", "id"],
                condition=models.Q(parent_id=None),
                name="session_roots",
            ),
        ),
    ]
