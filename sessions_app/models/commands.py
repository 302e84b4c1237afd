"""What was done to the fleet, and what keeps it so."""

from django.db import models


class Command(models.Model):
    MANY_TREES = "*"  # as its `root_id`

    class Status(models.TextChoices):
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        UNCONFIRMED = "unconfirmed"  # it was sent, and OpenCode did not answer

    id = models.TextField(primary_key=True)  # a client may choose it, so that a retry is the same command
    kind = models.TextField()
    actor = models.TextField()
    actor_kind = models.TextField()  # person, agent, policy or budget
    actor_session = models.TextField(default="")  # an agent's own
    server = models.IntegerField()
    session_id = models.TextField(default="")  # the first of its targets
    root_id = models.TextField(default="")
    title = models.TextField(default="")  # what it was aimed at, as that was called then
    text = models.TextField(default="")  # the reason or the message, as it was typed
    arguments = models.JSONField(default=dict)
    created = models.BigIntegerField()
    ended = models.BigIntegerField(default=0)
    status = models.TextField(choices=Status, default=Status.RUNNING)
    taken = models.BooleanField(default=False)  # by the process that carries commands out
    outcome = models.TextField(default="")  # one sentence
    results = models.JSONField(default=dict)  # by session id
    report = models.JSONField(default=dict)  # whatever else its kind has to tell

    class Meta:
        indexes = [
            models.Index(fields=["created"], name="command_created"),
            models.Index(fields=["root_id", "created"], name="command_tree"),
            models.Index(fields=["status"], name="command_status"),
        ]

    @property
    def item_id(self) -> str:
        """The id of the inbox item that carries its text."""
        return f"msg_fd{self.id}"


class Hold(models.Model):
    """One Stop's hold on one session. A session stays held until its last is lifted."""

    id = models.TextField(primary_key=True)  # "<stop>:<session>"
    stop_id = models.TextField(db_index=True)
    server = models.IntegerField()
    session_id = models.TextField(db_index=True)
    path = models.TextField()
    top = models.BooleanField(default=False)
    quiet = models.BooleanField(default=False)  # it had finished before the Stop, and is still shown so
    cut_short = models.BooleanField(default=False)  # something was working in or below it
    settled = models.BooleanField(default=False)  # on a top: its Stop has reached the server, and done all it does
    keeps_shells = models.BooleanField(default=False)
    actor = models.TextField()
    actor_kind = models.TextField()
    reason = models.TextField(default="")
    placed = models.BigIntegerField()
    expires = models.BigIntegerField(default=0)
    wakes = models.IntegerField(default=0)
    woken = models.BigIntegerField(default=0)
    freed = models.JSONField(default=list)  # children whose hold under this Stop has been lifted
    schedules = models.JSONField(default=list)  # those that it paused

    def notice_id(self, subject: str) -> str:
        """The same at each try, so that OpenCode queues a notice about this hold only once."""
        return f"msg_fd{self.stop_id}_{subject}_{self.session_id}"
