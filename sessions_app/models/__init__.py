"""The read model. Times are epoch milliseconds, with 0 for never, and money is millionths of a dollar."""

from sessions_app.models.access import Role, SignInLink, Token
from sessions_app.models.commands import Command, Hold
from sessions_app.models.mirrored import Ask, InboxItem, Leaf, LedgerRow, Model, Server, Session, Shell, Spend, Step

__all__ = [
    "Ask",
    "Command",
    "Hold",
    "InboxItem",
    "Leaf",
    "LedgerRow",
    "Model",
    "Role",
    "Server",
    "Session",
    "Shell",
    "SignInLink",
    "Spend",
    "Step",
    "Token",
]
