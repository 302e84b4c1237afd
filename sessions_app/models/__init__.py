"""The read model. Times are epoch milliseconds, with 0 for never, and money is millionths of a dollar."""

from sessions_app.models.access import Role, SignInLink, Token
from sessions_app.models.commands import Command, Hold
from sessions_app.models.mirrored import Ask, InboxItem, Leaf, LedgerRow, Model, Server, Session, Shell, Spend, Step
from sessions_app.models.rules import Alert, AlertTarget, Applied, Budget, Finding, Owed, Setting, TreePolicy

__all__ = [
    "Alert",
    "AlertTarget",
    "Applied",
    "Ask",
    "Budget",
    "Command",
    "Finding",
    "Hold",
    "InboxItem",
    "Leaf",
    "LedgerRow",
    "Model",
    "Owed",
    "Role",
    "Server",
    "Session",
    "Setting",
    "Shell",
    "SignInLink",
    "Spend",
    "Step",
    "Token",
    "TreePolicy",
]
