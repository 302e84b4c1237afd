"""Everything that knows OpenCode's wire. Its shapes and its errors stop here."""
