"""The JSON API: thin, over the same queries and commands as the pages."""
