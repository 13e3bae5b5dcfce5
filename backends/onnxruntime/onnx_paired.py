"""Two runs at once on one session, with no more threads than one run has.

A run's threads wait for each other at every operator, so two cores finish two runs sooner apart
than together. A second thread of ours would have to share a core with the session's own. So the
second run takes one of the session's threads, which helps the first again when it is free.
"""

import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any


class Runtime:
    """A session that one more thread may call."""

    def __init__(self, session: Any) -> None:
        self.session, self._first_thread = session, threading.get_ident()

    def run(self, names: Sequence[str], feed: dict[str, Any], options: Any) -> Any:
        if threading.get_ident() != self._first_thread:
            done: SimpleQueue[tuple[Any, None, str]] = SimpleQueue()
            self.session.run_async(names, feed, lambda *outcome: done.put(outcome), None, options)
            outputs, _, error = done.get()
            # An error comes as bare text. Running again gives its class, which says whose it is.
            if not error:
                return outputs
        return self.session.run(names, feed, options)
