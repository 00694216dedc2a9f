"""Says in words why the shape check failed."""

from collections.abc import Sequence

import numpy as np

from trt3dad.runtime.finding import MeasureName
from trt3dad.runtime.result import Defect

_TOO = {
    "length_mm": ("short", "long"),
    "width_mm": ("narrow", "wide"),
    "thickness_mm": ("thin", "thick"),
    "height_mm": ("low", "high"),
    "level_mm": ("low", "high"),
}


def describe_measure(name: MeasureName, value: float, pixel_mm: float) -> str:
    if name in _TOO:
        return f"{rounded(abs(value))} mm too {_TOO[name][value > 0]}"
    return {
        "misfit": f"does not match the good parts in any pose: {1 - value:.0%} of it lies on the template",
        "bow_mm": f"bowed by {rounded(value)} mm",
        "blind_px": (
            f"no data on {rounded(value * pixel_mm**2)} mm² where the good scans had some, which could hide a flaw "
            "or be a deep hole; check for glints and dirt, and scan it again"
        ),
        "out_of_view": f"{value:.0%} of the part is out of the sensor's view; centre it",
        "unjudged": f"{value:.0%} of the part is masked or was in no good scan; add scans of this side",
    }.get(name, "the surface deviates from the good parts'")


def describe_defects(defects: Sequence[Defect]) -> str:
    first, more = defects[0], f" (and {len(defects) - 1} more)" if len(defects) > 1 else ""
    depth = {"dent": " {} mm deep", "bump": " {} mm high"}.get(first.kind, "").format(rounded(abs(first.depth_mm)))
    return f"{first.name}{depth}, {rounded(first.area_mm2)} mm²{more}"


def rounded(value: float) -> str:
    """Two significant digits, or the nearest whole number; never an exponent."""
    return f"{value:,.0f}" if value >= 10 else np.format_float_positional(value, 2, fractional=False, trim="-")
