"""Measures each good scan against a model made without it. Every check's limits come from this."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_Scan = TypeVar("_Scan")
_Model = TypeVar("_Model")
_Measured = TypeVar("_Measured")


def held_out(
    scans: Sequence[_Scan],
    fit: Callable[[list[_Scan]], _Model],
    measure: Callable[[_Model, _Scan], _Measured],
    folds: int = 5,
) -> list[_Measured]:
    """In the scans' order. With more scans than folds, several are held out together."""
    folds, found = min(len(scans), folds), dict[int, _Measured]()
    for fold in range(folds):
        model = fit([scan for row, scan in enumerate(scans) if row % folds != fold])
        found |= {row: measure(model, scans[row]) for row in range(fold, len(scans), folds)}
    return [found[row] for row in range(len(scans))]
