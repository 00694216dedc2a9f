"""Industrial parts built in code. They are drawn in millimetres, standing on z = 0, and meshed in metres."""

from functools import cache, partial

import numpy as np

from trt3dad.errors import Trt3dadError
from trt3dad.io.meshes import Mesh
from trt3dad.runtime.arrays import Array
from trt3dad.sim.solids import Solid, disc, extruded, meshed, rectangle, slot, union, without


def _bracket(x: Array, y: Array, z: Array, ear: tuple[float, float], hub_height: float, drilled: bool = True) -> Array:
    """A cast bearing bracket with one long arm and one short. It is chiral."""
    hub, foot = (-24.0, -10.0), (36.0, -14.0)
    plate = union(disc(x, y, hub, 26), slot(x, y, hub, foot, 15), slot(x, y, (-8, -10), ear, 14), fillet=14)
    body = union(
        extruded(plate, z, 0, 10),
        extruded(disc(x, y, hub, 17), z, 0, hub_height),
        extruded(disc(x, y, foot, 9.5), z, 0, 14),
        extruded(disc(x, y, ear, 9), z, 0, 17),
        fillet=4,
    )
    bore = extruded(disc(x, y, hub, 9.5), z, 8, 50)
    return without(body, bore, disc(x, y, hub, 5), disc(x, y, foot, 4.5), *[disc(x, y, ear, 4)] * drilled)


def _flange(x: Array, y: Array, z: Array) -> Array:
    centre = (0.0, 0.0)
    body = union(extruded(disc(x, y, centre, 46), z, 0, 10), extruded(disc(x, y, centre, 21), z, 0, 26), fillet=7)
    bolts = (disc(x, y, (35 * np.cos(angle), 35 * np.sin(angle)), 4.5) for angle in np.arange(6) * np.pi / 3)
    return without(body, disc(x, y, centre, 12), *bolts)


def _housing(x: Array, y: Array, z: Array) -> Array:
    body = union(
        extruded(rectangle(x, y, 50, 34, 9), z, 0, 7),
        extruded(rectangle(x + 2, y, 33, 23, 12), z, 0, 24, edge=7),
        extruded(disc(x, y, (14, 5), 10), z, 0, 30),
        fillet=4,
    )
    pocket = extruded(rectangle(x + 2, y, 27, 17, 8), z, -10, 16, edge=4)
    return without(body, pocket, disc(x, y, (14, 5), 5), disc(np.abs(x), np.abs(y), (41.5, 25.5), 3.5))


def _sprocket(x: Array, y: Array, z: Array) -> Array:
    centre = (0.0, 0.0)
    teeth = 0.7 * (disc(x, y, centre, 42) - 3.5 * np.tanh(1.5 * np.cos(14 * np.arctan2(y, x))))
    body = union(extruded(teeth, z, 0, 9), extruded(disc(x, y, centre, 16), z, 0, 20), fillet=4)
    return without(body, disc(x, y, centre, 8), rectangle(x - 8, y, 3.5, 2.5, 0.5))


def _cover(x: Array, y: Array, z: Array) -> Array:
    """A thin moulded cover, of the sort that bends in handling."""
    crown = z - 9 * (1 - (y / 28) ** 2)
    rib = extruded(slot(x, y, (-30, 6), (14, 6), 4), crown, 1, 7, edge=2.5)
    shell = union(extruded(rectangle(x, y, 50, 28, 8), crown, 0, 4), rib)
    return without(shell, disc(x, y, (39, 0), 4), disc(x, np.abs(y), (-41, 17), 3))


_SOLIDS: dict[str, Solid] = {
    "bracket": partial(_bracket, ear=(6.0, 22.0), hub_height=24.0),
    "other_bracket": partial(_bracket, ear=(20.0, 19.0), hub_height=19.0),
    "flange": _flange,
    "housing": _housing,
    "sprocket": _sprocket,
    "cover": _cover,
}
PART_NAMES = tuple(_SOLIDS)
_SOLIDS["undrilled_bracket"] = partial(_SOLIDS["bracket"], drilled=False)  # type: ignore[call-arg]


@cache
def build_part(name: str) -> Mesh:
    if name not in _SOLIDS:
        raise Trt3dadError(f"there is no built-in part {name!r}; choose from {', '.join(PART_NAMES)}")
    mesh_mm = meshed(_SOLIDS[name], low=(-54, -48, -1), high=(54, 48, 32), step=1.25)
    return Mesh(mesh_mm.vertices / 1000, mesh_mm.faces)
