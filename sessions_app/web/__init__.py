"""The pages, their live regions, and the socket that keeps those up to date."""
