"""Every tuned number of registration. Lengths are shares of the part's size unless they say otherwise."""

from typing import NamedTuple


class Round(NamedTuple):
    """Some steps of ICP, one for each tolerance. A point much farther off than that loses its weight."""

    points: int
    tolerances: tuple[float, ...]


COARSE = Round(64, (0.3, 0.2, 0.12, 0.08, 0.05, 0.03))
"""For every initial pose: wide enough to bridge the gap between two of them."""
MEDIUM = Round(256, (0.05, 0.03, 0.02, 0.015))
"""For the best tenth, down to the size of the coarse field's cells."""
FINE = Round(384, (0.02, 0.01, 0.006, 0.004))
"""With exact matches, down to what good rigid parts differ by."""
RIVALS = 8
"""Poses that reach the fine round. A box has four that only small features tell apart, and one more face has eight."""
SECOND_OPINIONS = 3
"""Other poses, at most, that are tried before a part is rejected for misplaced features: a square has three."""
APART = 0.04
"""Poses nearer each other than this lead to the same minimum."""
TWINS_APART = 0.1
"""Poses farther apart are different turns of a symmetric part, and not one turn that has slid."""
EDGE_EVERY = 4
"""One sampled point in so many is on an edge: enough to hold a plate in its plane."""
EDGE_ERROR = 0.5
"""In surfel spacings: how far an edge point lies off, which sets its weight beside a face's."""
ON_SURFACE = 0.01
"""A point this near the template counts towards `fit`."""
SIGMAS = 4.0
"""Times the noise: a distance that noise does not explain. No tolerance is narrower than this."""
FORM_POINTS = 2048
"""For the deformation's 63 unknowns, whose error is then a tenth of the noise."""
RIGID_RIDGE, FLEXIBLE_RIDGE = 3e-4, 2e-5
"""The pull of each unknown to zero, against a pull of 1 by all points. It keeps a rigid part's small features out."""
WARP_REACH, WARP_STEPS = 0.35, 6
"""Wide enough to pass over a dent. Nodes lie two fifths of the reach apart."""
TELLTALES = 96
"""Of the points that fit worst, on which symmetric poses are tried."""
WEAK = 0.005
"""A motion is weak if the surface resists it with under this share of the stiffest one's resistance."""
UNCONTRADICTED = 0.985
"""A fit that noise alone explains, so that no rival pose need be tried."""
UNEXPLAINED = 1.3
"""Times the noise: a flexible part's residual from which its symmetric poses are fitted in full."""
PROMISING = 0.9
"""The fit of a rigid part's pose below which neither a symmetry nor the deformation could make it uncontradicted."""
CONVINCING = 0.7
"""The share of a scan that must lie on the template for no other viewpoint to be tried."""
