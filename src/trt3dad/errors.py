"""Errors that a user can act on. Each message names the cause and the remedy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Trt3dadError(Exception):
    """A fault in what the user asked for or supplied. The command line prints it and exits with 2."""


class ScanError(Trt3dadError):
    """One scan cannot be read or judged. It becomes an `invalid` result, and the other scans go on."""


class BackgroundError(ScanError):
    """A scan does not show the background that was taught, so parts cannot be told from it."""


class BankError(Trt3dadError):
    """A bank cannot be opened or made."""


class SpecError(BankError):
    """A specification has a slip, or does not suit the part."""

    def __init__(self, message: str, key: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.key = key
        """The entry at fault, such as ("features", "hole_1", "diameter")."""


class KitError(BankError):
    """A change to a bank would let one of its known bad parts pass."""


class EngineError(Trt3dadError):
    """An engine is missing, stale or wrong."""


class DeviceError(Trt3dadError):
    """The device that was asked for cannot be used."""


@contextmanager
def confined_to_scan() -> Iterator[None]:
    """Makes whatever one scan sets off that scan's fault, so that the others are still judged."""
    try:
        yield
    except Trt3dadError:
        raise
    except MemoryError as error:
        raise ScanError("there is not enough memory for it; crop or subsample it") from error
    except Exception as error:
        logging.getLogger(__name__).exception("a scan could not be judged")
        raise ScanError(f"trt3dad failed on it ({type(error).__name__}: {error}); please report this") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the import of an optional dependency, so that its absence reads as one line with the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"in the trt3dad checkout, run: pip install '.[{extra}]'"
        raise Trt3dadError(f"{error.name} is not installed; {remedy}") from error
