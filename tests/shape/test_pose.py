from dataclasses import replace

import numpy as np
import pytest

from tests.parts import FIRST_TEST_SEED, GEOMETRY, good_scans, sampler, taught
from trt3dad import Detector, PointCloud, calibrate
from trt3dad.sim.poses import random_turn
from trt3dad.sim.samples import Conditions, Sampler
from trt3dad.sim.solids import disc, extruded, meshed, rectangle


def degrees_between(first, second):
    return np.degrees(np.arccos(np.clip((np.trace(first[:3, :3] @ second[:3, :3].T) - 1) / 2, -1, 1)))


@pytest.mark.parametrize("view", ["whole", "frame"])
@pytest.mark.parametrize("name", ["bracket", "sprocket"])
def test_the_true_pose_is_found_even_if_only_a_keyway_tells_it(device, name, view):
    detector, found = Detector(taught(name, view=view), device=device), []
    for seed in range(6):
        sample = sampler(name, view=view).sample(FIRST_TEST_SEED + seed)
        result = detector.inspect(sample.scan)
        assert result.verdict == "pass", result.reason
        found.append(np.array(result.pose.T_template_scan) @ np.diag([1000, 1000, 1000, 1]) @ sample.T_scan_mesh)
    for T_template_mesh in found[1:]:
        assert degrees_between(T_template_mesh / 1000, found[0] / 1000) < 1.5
        np.testing.assert_allclose(T_template_mesh[:3, 3], found[0][:3, 3], atol=0.5)


@pytest.mark.parametrize("sides_m", [(0.05, 0.05, 0.05), (0.3, 0.012, 0.008)], ids=["cube", "rod"])
def test_parts_without_telling_axes_register(device, sides_m):
    rng = np.random.default_rng(0)

    def box():
        points, areas = rng.uniform(-0.5, 0.5, (10_000, 3)), 1 / np.array(sides_m)
        points[np.arange(len(points)), rng.choice(3, len(points), p=areas / areas.sum())] = rng.choice(
            [-0.5, 0.5], len(points)
        )
        return rng.normal(points * sides_m, 3e-5) @ random_turn(rng)[:3, :3].T + 0.4

    detector = Detector(calibrate([box() for _ in range(4)], settings=GEOMETRY), device=device)
    assert [detector.inspect(box()).pose.fit > 0.99 for _ in range(6)] == [True] * 6


def test_a_failed_alignment_is_no_dent(device):
    result = Detector(taught(), device=device).inspect(good_scans("flange", 1)[0])
    assert (result.verdict, result.defects) == ("reject", [])
    assert "any pose" in result.reason


def test_a_fixtured_bank_takes_parts_only_as_they_were_taught(device):
    scans = good_scans(count=5, free_pose=False)
    detector = Detector(calibrate(scans[:4], settings=GEOMETRY.changed(shape={"fixtured": True})), device=device)
    assert detector.inspect(scans[4]).verdict == "pass"
    assert detector.inspect(PointCloud(scans[4].points * [1, -1, -1])).verdict == "reject"


@pytest.mark.slow
def test_each_resting_pose_gets_a_template(device):
    faces = {
        name: good_scans(name, 4, view="frame") for name in ("bracket", "housing")
    }  # as unlike as two sides can be
    bank = calibrate(
        [scan for scans in faces.values() for scan in scans[:3]], settings=GEOMETRY.changed(shape={"resting_poses": 2})
    )
    results = [Detector(bank, device=device).inspect(scans[3]) for scans in faces.values()]
    assert [(result.verdict, result.pose.template) for result in results] == [("pass", 0), ("pass", 1)]


@pytest.mark.slow
def test_views_from_opposite_sides_join_with_one_boss(device):
    def block(x, y, z):
        return np.minimum(extruded(rectangle(x, y, 40, 25, 1), z, 0, 30), extruded(disc(x, y, (20, 8), 8), z, 0, 36))

    scanner = Sampler(meshed(block, (-40, -25, 0), (40, 25, 36), 1.0), Conditions(view="frame", warp=0))
    scanner.rig = replace(scanner.rig, tilt_deg=30)
    bank = calibrate([scanner.sample(seed).scan for seed in range(10, 15)], settings=GEOMETRY)
    detector, samples = Detector(bank, device=device), [scanner.sample(FIRST_TEST_SEED + seed) for seed in range(6)]
    found = [np.array(detector.inspect(each.scan).pose.T_template_scan) @ each.T_scan_mesh for each in samples]
    assert (len(bank.references), len(bank.templates)) == (5, 1)
    assert max(degrees_between(pose, found[0]) for pose in found) < 3
