from typing import NamedTuple

PERSON, AGENT, POLICY, BUDGET = "person", "agent", "policy", "budget"


class Actor(NamedTuple):
    name: str
    kind: str = PERSON
    session_id: str = ""  # an agent's own
