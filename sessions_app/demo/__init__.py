"""A real OpenCode in a throw-away home, with only its language model scripted."""
