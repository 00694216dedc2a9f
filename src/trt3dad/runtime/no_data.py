"""The numbers that sensors and their software write where they measured nothing."""

import numpy as np

from trt3dad.runtime.arrays import Array

CODES = np.array(
    [
        *(-99.9999, -99.9998, -99.9997, -99.9996, -999.999, -999.998, -999.997, -999.996),  # Keyence's four each
        *(-999.9999, -999.9998, -999.9997, -999.9996, -524288, -524287, -524286, -524285, -21474.83648),
        *(-99.999, -9999.999, -9999.9999, -99999.999, -99999.9999, -999, -9999, -99999, -999999),
        *(-32768, -32.768, 32767, 65535, -(2**31), 2**31 - 1),  # the ends of integers, in a file of floats
    ]
)
_LARGEST = 1e15  # past it lie infinity, and the largest float that GIS programs write


def is_measured(values: Array, declared: float | None = None) -> Array:
    """False for the declared code, NaN, the ends of an integer type, and any of `CODES` beyond all other values."""
    if values.dtype.kind == "f":
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        measured = np.abs(values) < _LARGEST
    else:
        measured = (values > np.iinfo(values.dtype).min) & (values < np.iinfo(values.dtype).max)
    if declared is not None:
        measured &= values != (values.dtype.type(declared) if values.dtype.kind == "f" else declared)
    if values.dtype.itemsize > 2:
        for code in codes_in(values, measured):
            measured &= values != code
    return np.asarray(measured)


def codes_in(values: Array, among: Array) -> list[float]:
    """The codes at either end of some values. One in their midst is a height that happens to be the same number."""
    found = []
    while among.any():
        first = values.flat[among.argmax()]
        ends = values.min(initial=first, where=among), values.max(initial=first, where=among)
        codes = [end for end in ends if np.isclose(end, CODES, rtol=1e-7, atol=0).any()]
        if not codes:
            break
        found += codes
        among = among & (values != codes[0]) & (values != codes[-1])
    return found
