"""How many jobs one store call carries."""


class BatchLimit:
    """A call may fail only because it is too large for its time, so the next one is smaller."""

    def __init__(self, most: int) -> None:
        self.size = most
        self._most = most

    def failed(self, size: int) -> None:
        self.size = max(1, size // 2)

    def worked(self) -> None:
        if self.size < self._most:
            self.size = min(self._most, self.size + self.size // 4 + 1)
