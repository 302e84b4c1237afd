"""Publish and subscribe. A message says what changed, never how: whoever cares reads the database.

Topics: `asks`, `servers`, `fleet`, `spend`, `commands`, `command:<id>`, `tree:<root id>` and `session:<id>`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

Listener = Callable[[], object]


class Hub:
    """Listeners are called on the event loop, and must return at once."""

    def __init__(self) -> None:
        self._listeners: defaultdict[str, set[Listener]] = defaultdict(set)

    def subscribe(self, topics: Iterable[str], listener: Listener) -> Callable[[], None]:
        """Returns what unsubscribes."""
        wanted = set(topics)
        for topic in wanted:
            self._listeners[topic].add(listener)

        def unsubscribe() -> None:
            for topic in wanted:
                self._listeners[topic].discard(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]

        return unsubscribe

    def publish(self, *topics: str) -> None:
        self.publish_here(*topics)

    def publish_here(self, *topics: str) -> None:
        """To this process alone."""
        for listener in {listener for topic in topics for listener in self._listeners.get(topic, ())}:
            listener()


hub = Hub()
