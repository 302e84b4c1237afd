"""What servers report. Only the mirror writes it.

Rows refer to each other by OpenCode's ids, without foreign keys: they arrive in any order, and outlive each other.
"""

import functools

from django.db import models
from django.db.models import Q

from sessions_app.fleet.paths import path_on_server
from sessions_app.fleet.served import with_served
from sessions_app.fleet.trees import lineage
from sessions_app.opencode.facts import Usage
from sessions_app.opencode.permission import Permission


class Server(models.Model):
    class Status(models.TextChoices):
        CONNECTING = "connecting"
        LIVE = "live"
        UNREACHABLE = "unreachable"
        WRONG_PASSWORD = "wrong_password"
        UNSUPPORTED = "unsupported"

    url = models.TextField(unique=True)  # empty for the local service, which moves
    name = models.TextField(default="")
    password = models.TextField(default="")  # only if it was given in Settings
    followed = models.BooleanField(default=True)
    saved = models.BooleanField(default=False)  # it was added in Settings, so no flag has to name it
    removed = models.BooleanField(default=False)  # by a person
    skew = models.BigIntegerField(default=0)  # how far its clock is ahead; taken off every time that it reports
    status = models.TextField(choices=Status, default=Status.CONNECTING)
    problem = models.TextField(default="")
    first_heard = models.BigIntegerField(default=0)  # what ended before this is history, and raises nothing
    upgraded = models.BigIntegerField(default=0, db_default=0)  # from release 0.1.0; what ended before has no review
    heard = models.BigIntegerField(default=0)  # when it was last known to be live
    version = models.TextField(default="")
    children_report = models.BooleanField(default=False, db_default=False)  # see opencode.reports
    skipped = models.BigIntegerField(default=0)  # unreadable events, since fleetdeck started
    gate = models.TextField(default="missing", db_default="missing")  # a GateState
    plan = models.JSONField(null=True)  # the windows of the plan that OpenCode is signed in to
    # The fork's attempts: where they come from ("ledger" or "api"), why not from there, and how far they are read.
    attempts_from = models.TextField(default="")
    attempts_problem = models.TextField(default="")
    attempts_read = models.BigIntegerField(default=0)
    ledger_file = models.TextField(default="")
    ledger_row = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.name or self.url.partition("://")[2] or "Local service"

    @property
    def live(self) -> bool:
        return self.status == self.Status.LIVE


class Billed(models.Model):
    cost = models.BigIntegerField(default=0)
    input = models.BigIntegerField(default=0)
    output = models.BigIntegerField(default=0)
    reasoning = models.BigIntegerField(default=0)
    cache_read = models.BigIntegerField(default=0)
    cache_write = models.BigIntegerField(default=0)

    class Meta:
        abstract = True

    @property
    def usage(self) -> Usage:
        return Usage(self.cost, self.input, self.output, self.reasoning, self.cache_read, self.cache_write)

    @usage.setter
    def usage(self, usage: Usage) -> None:
        self.cost, self.input, self.output, self.reasoning, self.cache_read, self.cache_write = usage


@functools.lru_cache(4096)
def project_of(directory: str) -> str:
    return path_on_server(directory).name or directory


class Session(Billed):
    id = models.TextField(primary_key=True)
    server = models.IntegerField()  # the one that last ran it
    parent_id = models.TextField(null=True)
    root_id = models.TextField()
    path = models.TextField()  # /root/child/itself/
    title = models.TextField(default="")
    agent = models.TextField(default="")
    directory = models.TextField(default="")
    project_id = models.TextField(default="", db_default="")
    model = models.TextField(default="")
    created = models.BigIntegerField(default=0)
    updated = models.BigIntegerField(default=0)
    forked = models.BooleanField(default=False)
    archived = models.BooleanField(default=False)
    deleted = models.BooleanField(default=False)  # kept for its spend
    revert = models.IntegerField(null=True)  # if one is staged: how many files it has restored
    # Its parent gets the result of each of its runs, whoever started that.
    reports = models.BooleanField(default=False, db_default=False)

    running = models.BooleanField(default=False)
    seen_running = models.BooleanField(default=False)  # ever, by fleetdeck
    started = models.BigIntegerField(default=0)  # its latest run
    finished = models.BigIntegerField(default=0)  # the latest that ended
    outcome = models.TextField(default="")
    error = models.TextField(default="")
    switched = models.BigIntegerField(default=0)  # a model switch after which no step has been served

    # Derived, so that a row is drawn from this table alone.
    state = models.TextField(default="idle")
    working = models.BooleanField(default=False)
    held = models.BooleanField(default=False)
    hold = models.JSONField(null=True)
    gate = models.JSONField(null=True)  # an AtGate, if it is paused or queued
    now = models.JSONField(null=True)
    asked = models.BigIntegerField(default=0)  # when its oldest open ask was opened
    blocked_by = models.TextField(default="")
    shells = models.IntegerField(default=0)  # in the background
    step_id = models.TextField(default="")
    leaf = models.TextField(default="")
    strip = models.JSONField(default=list)
    said = models.TextField(default="")
    last_error = models.JSONField(null=True)  # [when, what]
    context = models.BigIntegerField(default=0)  # tokens in its latest billed step
    unpriced = models.BigIntegerField(default=0)
    unpriced_models = models.JSONField(null=True)  # the usage of its unpriced steps, by model
    search = models.TextField(default="")  # its names, by which it is found until it is indexed
    children = models.IntegerField(default=0)

    # Sums over the session and all below it.
    tree_cost = models.BigIntegerField(default=0)
    tree_tokens = models.BigIntegerField(default=0)
    tree_unpriced = models.BigIntegerField(default=0)
    tree_unpriced_models = models.JSONField(null=True)
    tree_size = models.IntegerField(default=0)
    tree_launched = models.IntegerField(default=0)  # the deleted too
    tree_working = models.IntegerField(default=0)
    tree_shells = models.IntegerField(default=0)
    tree_held = models.IntegerField(default=0)
    tree_updated = models.BigIntegerField(default=0)

    account = models.JSONField(null=True)  # how its total is divided in the kept sums; see fleet.outside
    stale = models.BooleanField(default=False)  # some of its steps have yet to be read
    filled = models.BigIntegerField(default=0)  # those begun before this have been
    pruned = models.BigIntegerField(default=0)  # and those begun before this are gone, by the retention
    indexed = models.BooleanField(default=False, db_default=False)  # its SearchEntry is up to date
    texts_read = models.BooleanField(default=True, db_default=False)  # not so, if an earlier release read its messages

    class Meta:
        indexes = [
            models.Index(fields=["parent_id", "tree_updated"], name="session_children"),
            models.Index(fields=["root_id", "created"], name="session_tree"),
            models.Index(
                fields=["parent_id", "tree_updated", "tree_working", "deleted", "tree_cost", "state", "id"],
                condition=Q(parent_id=None),
                name="session_roots",
            ),
            models.Index(fields=["created", "id"], name="session_created"),
            models.Index(fields=["state", "root_id"], name="session_state"),
            # Narrow, so that a filter scans this and not the table.
            models.Index(fields=["deleted", "directory", "root_id", "state", "server"], name="session_filter"),
            models.Index(fields=["updated"], condition=Q(indexed=False), name="session_unindexed"),
            models.Index(
                fields=["created", "id", "root_id", "search"],
                condition=Q(indexed=False),
                name="session_unindexed_names",
            ),
            models.Index(
                fields=["server", "updated"], condition=Q(texts_read=False, deleted=False), name="session_unread"
            ),
            models.Index(fields=["root_id"], condition=Q(tree_working__gt=0), name="session_working"),
            models.Index(fields=["server", "working", "updated"], condition=Q(stale=True), name="session_stale"),
        ]

    def __str__(self) -> str:
        return self.title.strip() or "Untitled"

    @property
    def lineage(self) -> list[str]:
        """Root first, itself last."""
        return lineage(self.path)

    @property
    def depth(self) -> int:
        return self.path.count("/") - 2

    @property
    def project(self) -> str:
        return project_of(self.directory)

    @property
    def names(self) -> dict[str, str]:
        """What a search finds by any part."""
        return {"title": self.title, "id": self.id, "agent": self.agent, "project": self.project, "model": self.serving}

    @property
    def serving(self) -> str:
        """The leaf that it is on: the last to serve it, unless it has been switched since."""
        return self.model if self.switched or not self.leaf else self.last_served

    @property
    def last_served(self) -> str:
        """Its leaf, with the model behind that if its latest step was served by another."""
        return str(self.strip[-1][2]) if self.strip else self.leaf


class Step(Billed):
    id = models.TextField(primary_key=True)
    session_id = models.TextField()
    kind = models.TextField(default="step")  # or "compaction"
    # Where it is booked: as its session was at the time.
    server = models.IntegerField()
    root_id = models.TextField()
    directory = models.TextField()
    agent = models.TextField(default="")
    model = models.TextField(default="")  # what the session was set to, if that was seen
    leaf = models.TextField(default="")
    served = models.TextField(default="", db_default="")  # the model that the reply named, if that is another
    switched = models.BooleanField(default=False)  # the first after a model switch
    started = models.BigIntegerField(default=0)  # its first attempt
    dispatched = models.BigIntegerField(default=0)  # its last
    streamed = models.BigIntegerField(default=0)  # the model's reply was complete
    ended = models.BigIntegerField(default=0)  # and its tools were
    cut_off = models.BigIntegerField(null=True)  # if it will never end: when it was last known to be under way
    retry_due = models.BigIntegerField(default=0)
    phase = models.TextField(default="")
    finish = models.TextField(default="")
    error = models.TextField(default="")
    status = models.IntegerField(null=True)
    calls = models.JSONField(default=list)
    awaits = models.TextField(default="")
    retries = models.JSONField(default=list)  # failed attempts, as events told of them
    attempts = models.JSONField(default=list)  # those before the one that served it, from the best source

    class Meta:
        indexes = [
            models.Index(fields=["session_id", "started", "id"], name="step_session"),
            models.Index(fields=["ended", "cost"], name="step_ended"),
        ]

    @property
    def served_by(self) -> str:
        return with_served(self.leaf, self.served)


class LedgerRow(models.Model):
    """An attempt that did not succeed, from the fork. It can arrive before its step, or never have one."""

    id = models.TextField(primary_key=True)
    number = models.BigIntegerField()
    session_id = models.TextField()
    step_id = models.TextField(db_index=True)
    route = models.TextField()
    leaf = models.TextField()
    outcome = models.TextField()
    started = models.BigIntegerField()
    ended = models.BigIntegerField()
    status = models.IntegerField(null=True)
    message = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["session_id", "ended"], name="ledger_session")]


class Model(models.Model):
    """What a catalog last said of `provider/model`."""

    id = models.TextField(primary_key=True)
    context = models.BigIntegerField()
    priced = models.BooleanField()


class Place(models.Model):
    """A directory that a server has loaded, or that sessions have been in."""

    id = models.TextField(primary_key=True)
    project_id = models.TextField(default="")  # empty until a session has been there
    # These two are read while the directory is loaded.
    folder = models.TextField(default="")  # its project's main checkout
    branch = models.TextField(default="")


class Leaf(models.Model):
    """Leaves in the order that they were first seen, which gives each its colour for good."""

    name = models.TextField(unique=True)


class Ask(models.Model):
    # Closings that OpenCode does not report. Being inferred, they give way to any word from it.
    VANISHED = "vanished"
    DROPPED = "dropped"
    # OpenCode reports this closing as "once", since only fleetdeck knows of the allowance that came with it.
    FOR_TREE = "tree"

    id = models.TextField(primary_key=True)
    server = models.IntegerField()
    session_id = models.TextField()  # empty on a form that an MCP server raised
    root_id = models.TextField()
    directory = models.TextField()
    kind = models.TextField()  # "form" or "permission"
    detail = models.JSONField()
    opened = models.BigIntegerField()
    closed = models.BigIntegerField(default=0)
    outcome = models.TextField(default="")
    closed_by = models.TextField(default="")
    answer = models.JSONField(null=True)
    # Derived while it is open.
    said = models.TextField(default="")
    path = models.JSONField(default=list)  # [id, title] from the root to the asker
    blocks = models.IntegerField(default=0)  # how many of the nearest ancestors wait on it

    class Meta:
        indexes = [
            models.Index(fields=["closed", "opened"], name="ask_queue"),
            models.Index(fields=["root_id", "closed"], name="ask_tree"),
        ]

    @property
    def permission(self) -> Permission:
        return Permission.of(self.detail)

    @property
    def dangers(self) -> list[str]:
        return list(self.detail.get("dangers", ()))

    @property
    def question(self) -> str:
        """What it asks, for where there is room for one line."""
        if self.kind == "permission":
            return self.permission.summary
        first = self.detail["fields"][0] if self.detail["question"] and self.detail["fields"] else {}
        return str(first.get("description") or self.detail.get("message") or self.detail["title"])


class Shell(models.Model):
    """A running shell."""

    id = models.TextField(primary_key=True)
    server = models.IntegerField()
    session_id = models.TextField(db_index=True)
    directory = models.TextField()
    command = models.TextField()
    started = models.BigIntegerField()
    background = models.BooleanField(default=False)


class InboxItem(models.Model):
    """Something that waits to be read by a session, or that fleetdeck sent and so keeps the receipt of."""

    WAITING, DELIVERED, WITHDRAWN, GONE = "waiting", "delivered", "withdrawn", "gone"

    id = models.TextField(primary_key=True)
    session_id = models.TextField()
    kind = models.TextField()
    source = models.TextField()
    sender = models.TextField()
    text = models.TextField()
    delivery = models.TextField()
    queued = models.BigIntegerField()
    status = models.TextField(default=WAITING)
    left = models.BigIntegerField(default=0)

    class Meta:
        indexes = [models.Index(fields=["status", "session_id"], name="item_waiting")]
