"""Every tuned number of the shape check's calibration and of the limits."""

from typing import NamedTuple


class Resolution(NamedTuple):
    """The spread that a measure has on a single perfect part. The terms add in quadrature."""

    absolute: float = 0.0
    of_mean: float = 0.0
    of_noise: float = 0.0
    of_size: float = 0.0
    of_edge_bias: float = 0.0
    of_pixel: float = 0.0


EDGE_BIAS_SHARE = 0.15
"""Of the bias at one edge, the spread that is left in a dimension, which averages over many."""
_HEIGHT = Resolution(of_noise=0.3)
_SIZE = _HEIGHT._replace(of_size=5e-4, of_edge_bias=EDGE_BIAS_SHARE)
_OUTLINE = _SIZE._replace(of_pixel=0.2)  # an edge along the pixel rows rounds the same way all along
RESOLUTIONS = {
    "surface": Resolution(absolute=0.1, of_mean=0.07),
    "surface beside shape": Resolution(absolute=0.1, of_mean=0.2),
    "deviation": Resolution(absolute=1e-3, of_mean=0.08),  # the largest of many responses varies that little
    "material_px": Resolution(absolute=1.5),
    "outline_mm": Resolution(of_pixel=0.13, of_edge_bias=EDGE_BIAS_SHARE),
    "blind_px": Resolution(absolute=1.5, of_mean=0.7),  # sizes of gaps have a long tail
    "length_mm": _OUTLINE,
    "width_mm": _OUTLINE,
    "thickness_mm": _SIZE,
    "bow_mm": _SIZE,
    "height_mm": _HEIGHT,
    "level_mm": _HEIGHT,
    "misfit": Resolution(absolute=0.02),
    "out_of_view": Resolution(absolute=0.002),
    "unjudged": Resolution(absolute=0.07),
}
SIGMAS = 4.0
"""With very many parts, a limit lies so many spreads above their mean."""
PLAINLY_BAD = 1.4
"""Times the limit that the other good scans would set. A scan beyond it is left out, and one under it is only named."""

OUTLYING = 4.0
"""In spreads: in each round of the noise model's fit, a value counts as no larger."""
FEW_POINTS = 30
"""A bin with so many points is trusted by half."""
UNSEEN = 8.0
"""The variance added at a patch that no held-out scan saw. Each scan that saw it divides that by e."""
FACE_LEVEL = 0.35
"""Times the noise: the spread in the height of a face that steps part from the others, which few scans may not show."""
CAUTIONS = (1.0, 1.0, 1.0, 1.2, 1.6, 1.0, 1.3), (1.0, 1.4, 1.6, 1.6, 2.0, 1.6, 1.3)
"""By filter, for pixels and for patches. A wide filter has few independent places on a part, so its largest response
varies more, and so does an excess, which few points make up. On patches it also spans faces that the pose leaves a
little apart."""
RARE_RESPONSE = 0.9
"""A filter's spread is at least this share of its largest response in any good scan."""
CLEAR_SIGMAS = 6.0
"""A line of sight must pass a point by this many times the noise, and by a pixel."""
SHADOW_SLOPE = 0.6
"""The tangent of the widest angle between a sensor's camera and its projector or laser."""
TALL_EDGE, FEW_EDGES, MOST_EDGE_BIAS = 8.0, 100, 5
"""Edges so many steps high show a bias, if so many profiles cross one. More pixels than this are a ramp."""
UNSURE_EDGES = 100.0
"""Times the noise, within that bias of an edge: only the lines of sight judge there."""

JOINS = 0.9
"""The fit from which a scan shows the same shape as a draft."""
OVERLAPS = 0.3
"""The share of a scan that must lie on a draft for its pose there to be trusted."""
CONTRADICTS = 0.02
"""Of a scan: with more missing or extra it is another face or another part, and not a good part with a flaw."""
RIGID_BOW = 0.004, 0.01
"""Of the part's size, in whole scans and in views: the usual bow of parts that count as rigid. Their limit is some five
times that, which is as far as a rigid part's deformation follows. In a view, the sensor's own distortion adds to it."""
FLEX, LOOSE = 0.04, 0.012
"""Of the part's size: how far flexible parts may bow, and the noise that stands for how cartons differ."""
SAME_SIZE = 0.04
"""The share by which two resting poses' dimensions may differ."""

TEMPLATE_POINTS = 500_000
SURFELS_PER_POINT = 2.5
"""Dense enough for the surfels to mark every pixel of a scan."""
POINTS_PER_PATCH = 8
MINORITY = 0.4
"""Surface that under this share of the good scans has is not kept where it contradicts the others'."""
