"""Every tuned number of registration. Lengths are shares of the part's size unless they say otherwise."""

from typing import NamedTuple


class Round(NamedTuple):
    """Steps of ICP, whose tolerance narrows from the first to the last. A point much farther off loses its weight."""

    points: int
    steps: int
    first: float
    last: float
    exact: bool
    """If not, points are matched through a coarse field, which is some ten times faster."""
    keeps: int
    """Distinct poses, at most."""
    hopeless: float
    """It drops a pose that costs `HOPELESS_TIMES` what the best one does and this much more, unless parts bend."""


RIVALS = 8
"""Poses that reach the fine round. A box has four that only small features tell apart, and one more face has eight."""
COARSE = Round(64, 6, 0.3, 0.03, exact=False, keeps=4 * RIVALS, hopeless=0.2)
"""For every initial pose: wide enough to bridge the gap between two of them."""
NARROW = COARSE._replace(points=128, steps=16, first=0.08, last=0.02)
"""In its place, for a view that overlaps the template in part: a wide tolerance would drag the rest onto it too."""
LOCAL_STARTS = 16
"""The turns about one line of sight."""
MEDIUM = Round(256, 4, 0.05, 0.015, exact=False, keeps=RIVALS, hopeless=0.1)
"""Down to the size of the coarse field's cells."""
FINE = Round(384, 4, 0.02, 0.004, exact=True, keeps=RIVALS, hopeless=0.2)
"""Down to what good rigid parts differ by."""
SETTLE = FINE._replace(points=2 * FINE.points, steps=3, first=FINE.first / 2)
"""For a pose that is nearly right."""
HOPELESS_TIMES = 3.0
"""A view that overlaps the template only in part costs more in its true pose than in a false one."""
SECOND_OPINIONS = 3
"""Other poses, at most, that are tried before a part is rejected for misplaced features: a square has three."""
APART = 0.04
"""Poses nearer each other than this lead to the same minimum."""
TWINS_APART = 0.1
"""Poses farther apart are different turns of a symmetric part, and not one turn that has slid."""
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
