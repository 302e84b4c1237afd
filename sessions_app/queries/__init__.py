"""The reads that the pages, the API and the agents' tools share."""
