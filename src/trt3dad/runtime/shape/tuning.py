"""Every tuned number of the shape check."""

CLIP = 6.0
"""In σ. One false point then adds too little to any filter to raise an alarm, and two true ones do.
Under smooth noise, the filters' own spreads are larger and allow up to three times this."""
EXCESS_FROM = 2.0
"""In σ: most noise stays under this."""
CLIFF = 3.0
"""Times the least step in depth: one that raises the noise around it even where the template has no edge."""
NOISIEST = 2.0
"""Times the good scans' noise. A part that is rougher still is not excused by its own roughness."""
UNJUDGED = 50.0
"""Times the usual noise. A map does not show a point that is noisier still as if it had passed."""
OUTLINE_BLUR, OUTLINE_POINTS = 5.0, 32
"""The σ in pixels, and the number of edge points, over which offsets are pooled: the rim of a small hole or pin."""
CLOSED_RIM = 0.3
"""An edge closes on itself if the mean of its directions is shorter than this."""
DARK = 0.2
"""A hole is dark where under this share of it has data."""
REGION_EDGE = 0.7
"""A defect's region reaches out to this share of the limit, since a dent fades into the noise."""
DISPLACED = 2.5
"""In σ: the points of a region that count towards its area."""
FLAT_TOPPED = 0.6
"""A region whose median depth is over this share of its peak has walls, as a hole or a pin does and a dent does not."""
MOST_DEFECTS, MOST_FAULTS = 20, 100
"""Those that are listed, and those that are held against limits in mm."""
ZONE_SHARE = 0.15
"""A flaw lies in a zone if more than this share of it does."""
