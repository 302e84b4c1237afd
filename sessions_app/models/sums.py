"""The sums that the mirror keeps as it writes."""

from django.db import models
from django.db.models import Q

from sessions_app.models.mirrored import Billed


class TreeTime(models.Model):
    """A kept sum: where the time of a tree's ended steps went, in milliseconds, as far as the steps alone say."""

    id = models.TextField(primary_key=True)  # its root
    model = models.BigIntegerField()
    tools = models.BigIntegerField()
    retries = models.BigIntegerField()
    person = models.BigIntegerField()


class Spend(Billed):
    """A kept sum. `fleet.money` says what the grains and the figures are.

    On SQLite the table is WITHOUT ROWID, which Django cannot declare. A migration that remakes it must keep that.
    """

    pk = models.CompositePrimaryKey("grain", "start", "root_id", "leaf", "agent", "directory", "server")
    grain = models.SmallIntegerField()
    start = models.BigIntegerField()
    server = models.IntegerField()
    directory = models.TextField()
    root_id = models.TextField()
    agent = models.TextField()
    leaf = models.TextField()
    unpriced = models.BigIntegerField()
    steps = models.BigIntegerField()
    model_ms = models.BigIntegerField()
    timed = models.BigIntegerField()
    attempts = models.BigIntegerField()
    errors = models.BigIntegerField()
    limited = models.BigIntegerField()
    failed_from = models.BigIntegerField()
    failed_to = models.BigIntegerField()
    unanswered = models.BigIntegerField(db_default=0)
    unanswered_ms = models.BigIntegerField(db_default=0)

    class Meta:
        indexes = [models.Index(fields=["root_id", "grain", "start"], condition=~Q(root_id=""), name="spend_tree")]
