"""The read model. Times are epoch milliseconds, with 0 for never, and money is millionths of a dollar."""

from sessions_app.models.access import Role, SignInLink, Token
from sessions_app.models.commands import Actor, Cause, DownPart, Hold, Record
from sessions_app.models.gates import Gate
from sessions_app.models.mirrored import (
    Ask,
    InboxItem,
    Leaf,
    LedgerRow,
    Model,
    Place,
    Server,
    Session,
    Shell,
    Step,
)
from sessions_app.models.reviews import Check, Review, Worktree
from sessions_app.models.rules import (
    Alert,
    AlertTarget,
    Allowance,
    Applied,
    Budget,
    Finding,
    Owed,
    Revival,
    Setting,
    TreePolicy,
)
from sessions_app.models.search import Excerpt, SearchEntry
from sessions_app.models.sums import Spend, TreeTime

__all__ = [
    "Actor",
    "Alert",
    "AlertTarget",
    "Allowance",
    "Applied",
    "Ask",
    "Budget",
    "Cause",
    "Check",
    "DownPart",
    "Excerpt",
    "Finding",
    "Gate",
    "Hold",
    "InboxItem",
    "Leaf",
    "LedgerRow",
    "Model",
    "Owed",
    "Place",
    "Record",
    "Review",
    "Revival",
    "Role",
    "SearchEntry",
    "Server",
    "Session",
    "Setting",
    "Shell",
    "SignInLink",
    "Spend",
    "Step",
    "Token",
    "TreePolicy",
    "TreeTime",
    "Worktree",
]
