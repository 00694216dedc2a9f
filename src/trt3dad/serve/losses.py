"""What a station still held when it stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trt3dad.errors import Trt3dadError


@contextmanager
def reporting_losses() -> Iterator[dict[str, Callable[[], int]]]:
    """Gives a table of things to count once the block has ended, however it ends. Any that were lost are an error."""
    counters: dict[str, Callable[[], int]] = {}
    failure = None
    try:
        yield counters
    except Trt3dadError as error:
        failure = error
    if lost := [f"{count} {what}" for what, counter in counters.items() if (count := counter())]:
        raise Trt3dadError(f"{failure or 'the station has stopped'}; it lost {' and '.join(lost)}") from failure
    if failure:
        raise failure
