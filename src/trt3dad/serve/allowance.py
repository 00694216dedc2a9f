"""Keeps side work, such as pictures and queries, to a share of the time."""

import time


class Allowance:
    """Earns `share` seconds a second, and saves up to `burst_s` of them."""

    def __init__(self, share: float, burst_s: float) -> None:
        self._share, self._burst_s = share, burst_s
        self._even_s = -float("inf")
        """When all that was spent will have been earned."""

    def spend(self, duration_s: float) -> None:
        self._even_s = max(self._even_s, time.monotonic() - self._burst_s / self._share) + duration_s / self._share

    @property
    def wait_s(self) -> float:
        """Until there is some to spend again."""
        return max(self._even_s - time.monotonic(), 0.0)
