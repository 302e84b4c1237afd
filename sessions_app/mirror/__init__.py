"""Follows a server, reconciles with it, and alone writes what it reports."""
