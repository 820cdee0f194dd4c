"""How one update is spread over devices. The backends that can use several extend this."""

from collections.abc import Callable
from typing import Any


class Devices:
    """One device, or several that the compiler handles as one.

    Attributes:
        copies: How many copies of the update run, each on its own share of the batch.
    """

    copies = 1

    def run(self, step: Callable[[Any], Any], batch: Any) -> Any:
        """The result of `step(batch)`, with the rows spread over the devices."""
        return step(batch)

    def mean(self, value: Any) -> Any:
        """Inside `step`: the mean of a tensor over the copies."""
        return value

    def join(self, rows: Any) -> Any:
        """Inside `step`: the rows of all the copies."""
        return rows
