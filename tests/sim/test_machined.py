from dataclasses import replace

import numpy as np
import pytest
import trimesh

from trt3dad.errors import Trt3dadError
from trt3dad.sim.catalogue import FAMILIES, draw_part
from trt3dad.sim.curved import CurvedPart
from trt3dad.sim.faults import FEATURE_KINDS
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature, MachinedPart
from trt3dad.sim.parts import build_part
from trt3dad.sim.poses import moved
from trt3dad.sim.scanner import Scanner
from trt3dad.sim.sensors import SENSORS, Sensor

EXACT = {name: Sensor(SENSORS[name].optics, noise_mm=0.0) for name in ("fine", "profiler")}
SLAB = MachinedPart(100, 60, 4, 0)


def in_part_frame(shot):
    return moved(np.linalg.inv(shot.T_scan_part), shot.scan.points_mm())


@pytest.mark.parametrize("family", FAMILIES)
def test_every_seed_gives_a_part_with_each_feature_that_fits_each_sensor(family):
    for seed in range(6):
        for sensor in (SENSORS["fine"], SENSORS["profiler"]):
            part = Scanner(draw_part(family, seed, sensor.pixel_mm), sensor).part
            assert {"hole", "pin", "notch"} <= {each.kind for each in part.features}
            assert min(each.width_mm for each in part.features) >= 8 * sensor.pixel_mm
            assert len({each.name for each in part.features}) == len(part.features)
    assert draw_part(family, 1) == draw_part(family, 1) != draw_part(family, 2)


def test_the_mesh_is_closed_and_has_the_drawing_s_volume():
    pytest.importorskip("manifold3d")
    part = SLAB.adding(Feature(10, 5, 8, 8, name="hole", kind="hole"))
    mesh = part.adding(Feature(-20, 0, 6, 6, name="pin", kind="pin", height_mm=5)).mesh()
    solid = trimesh.Trimesh(1000 * mesh.vertices, mesh.faces)
    assert solid.is_watertight
    assert solid.volume == pytest.approx(100 * 60 * 4 - np.pi * 16 * 4 + np.pi * 9 * 5, abs=1)


@pytest.mark.parametrize("optics", EXACT)
@pytest.mark.parametrize("name", [*FAMILIES, "housing"])
def test_scans_agree_with_a_ray_tracer(name, optics):
    o3d = pytest.importorskip("open3d", exc_type=ImportError)
    pytest.importorskip("manifold3d")
    part = draw_part(name, 3) if name in FAMILIES else CurvedPart.of(build_part(name))
    mesh = part.mesh() if name in FAMILIES else build_part(name)
    shot = Scanner(part, EXACT[optics]).scan(part, seed=1)
    scene = o3d.t.geometry.RaycastingScene()
    belt = trimesh.creation.box(bounds=[(-400, -400, -1), (400, 400, 0)])
    scene.add_triangles(moved(shot.T_scan_part, belt.vertices).astype(np.float32), belt.faces.astype(np.uint32))
    scene.add_triangles(1000 * moved(shot.T_scan_mesh, mesh.vertices).astype(np.float32), mesh.faces.astype(np.uint32))
    points = shot.scan.points_mm()
    points = points[np.isfinite(points[:, 0])]
    origins = 0 * points if optics == "fine" else np.add(points, (0, 0, 100))
    traced = scene.cast_rays(np.hstack([origins, points - origins]).astype(np.float32))
    errors_mm = np.abs(traced["t_hit"].numpy() - 1) * np.linalg.norm(points - origins, axis=1)
    on_part = (traced["geometry_ids"].numpy() == 1).sum()
    assert on_part > 30_000
    assert len(points) > 0.98 * len(shot.scan)
    assert (errors_mm > 0.05).sum() < 0.002 * on_part


@pytest.mark.parametrize("kind", FEATURE_KINDS)
def test_a_fault_changes_the_scan_at_its_feature_and_nowhere_else(kind):
    scanner = Scanner(draw_part("plate", 2), EXACT["fine"], free_pose=False)
    shot = scanner.sample(5, kind)
    how, feature = kind.split("_")[0], shot.feature
    if how == "moved":
        drawn = scanner.part.feature(feature.name)
        now = shot.part.feature(feature.name)
        assert np.hypot(now.x_mm - drawn.x_mm, now.y_mm - drawn.y_mm) == pytest.approx(3 * 0.36, abs=0.1)
    mended = shot.part if how == "absent" else shot.part.without(feature.name)
    good = scanner.scan(mended if how == "extra" else mended.adding(feature), seed=0)
    changed = np.abs(in_part_frame(shot) - in_part_frame(good))[:, 2] > 0.5
    assert feature.kind == kind.split("_")[1]
    assert changed.sum() > 10
    assert np.linalg.norm(shot.scan.points_mm()[changed] - shot.center_mm, axis=1).max() < feature.reach_mm + 8


@pytest.mark.parametrize("curved", [False, True])
def test_errors_of_size_show_in_the_scan(curved):
    box = trimesh.creation.box((0.1, 0.06, 0.004))
    part = CurvedPart.of(box) if curved else SLAB
    scanner = Scanner(part, EXACT["profiler"], free_pose=False)
    points = in_part_frame(scanner.scan(part.resized(longer_mm=1.5, thicker_mm=0.2, bow_mm=0.6), seed=0))
    x, _, z = points[points[:, 2] > 2].T
    assert np.ptp(x) == pytest.approx(101.5, abs=0.15)
    assert z.min() == pytest.approx(4.2, abs=0.01)
    assert z.max() == pytest.approx(4.8, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "depth", "pixels"),
    [("pit", 8, 28), ("dent", 4, 201), ("dish", 2, 1257), ("groove", 4, 118)],
)
def test_flaws_have_their_stated_size(kind, depth, pixels):
    shot = Scanner(SLAB, replace(SENSORS["ideal"], noise_mm=0.05)).sample(1, kind)
    assert abs(shot.depth_mm) == pytest.approx(depth * 0.05)
    assert shot.mask.sum() == pytest.approx(pixels, rel=0.2)
    assert np.linalg.norm(shot.scan.points_mm()[shot.mask].mean(axis=0) - shot.center_mm) < 1.5


def test_a_flaw_is_a_raised_cosine_along_the_normal():
    shot = Scanner(SLAB, EXACT["fine"]).scan(SLAB, 0, [Flaw((10, -5, 4), width_mm=12, depth_mm=-0.5)])
    x, y, z = in_part_frame(shot)[shot.mask].T
    assert z - 4 == pytest.approx(-0.25 * (1 + np.cos(np.pi * np.hypot(x - 10, y + 5) / 6)), abs=0.02)


def test_the_same_seed_gives_the_same_scan_and_parts_vary_a_little():
    scanner = Scanner(draw_part("assembly", 0), SENSORS["rough"])
    first, again, other = (scanner.sample(seed) for seed in (1, 1, 2))
    assert (first.scan.depth == again.scan.depth).all()
    assert 0 < abs(first.part.length_mm - other.part.length_mm) < 0.15


def test_refusals_name_the_remedy():
    with pytest.raises(Trt3dadError, match="does not fit"):
        Scanner(CurvedPart.of(build_part("bracket"), 400), SENSORS["fine"])
    with pytest.raises(Trt3dadError, match="needs a machined part"):
        Scanner(CurvedPart.of(build_part("cover")), SENSORS["fine"]).sample(0, "absent_hole")
