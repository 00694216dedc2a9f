from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.measure.plates import BELT, PLATE, SETTINGS, good_scans, judged, scan, taught
from trt3dad import Trt3dadError, add_scans, calibrate

T_CAD_PART = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0), (100, 20, 0))  # y is up


@pytest.fixture
def write(tmp_path):
    pytest.importorskip("manifold3d")

    def write(part=PLATE, mm_per_unit=1.0):
        mesh = part.mesh()
        placed = trimesh.Trimesh(mesh.vertices * 1000, mesh.faces).apply_transform(T_CAD_PART)
        placed.apply_scale(1 / mm_per_unit).export(tmp_path / "part.stl")
        return tmp_path / "part.stl"

    return write


def assert_as_drawn(bank):
    features = bank.drawing.spec().features
    for feature in PLATE.features:
        at_mm = T_CAD_PART @ (feature.x_mm, feature.y_mm, 3, 1)
        assert features[feature.name].at_mm == pytest.approx(at_mm[:3], abs=0.03)
    assert (features["hole_1"].diameter.nominal_mm, features["part"].length.nominal_mm) == (6, 52)


@pytest.mark.slow
def test_beside_scans_it_gives_the_frame_and_nominals_and_changes_no_limit(write):
    bank = calibrate(good_scans(), background=BELT, settings=SETTINGS, cad=write(mm_per_unit=25.4), cad_unit="inch")
    assert_as_drawn(bank)
    assert bank.limits == taught().limits
    assert judged(bank, scan())[0].verdict == "pass"


@pytest.mark.slow
def test_a_mesh_and_an_empty_belt_teach_a_depth_camera_until_a_scan_is_added(write):
    bank = calibrate([], background=BELT, settings=SETTINGS, cad=write(), cad_unit="mm")
    results = judged(
        bank, *good_scans(count=6, first_seed=30), scan(PLATE.without("hole_2")), scan(PLATE.without("pin_1"))
    )
    assert [result.reason for result in results] == [""] * 6 + ["hole_2 missing", "pin_1 missing"]
    more = add_scans(bank, good_scans(count=1))
    assert (len(more.references), more.checks) == (2, SETTINGS.checks)
    assert_as_drawn(more)


@pytest.mark.slow
def test_a_mesh_alone_holds_the_parts_size(tmp_path):
    def cloud(length_mm, seed):
        points_mm, _ = trimesh.sample.sample_surface(trimesh.creation.box((length_mm, 50, 30)), 20_000, seed=seed)
        return np.random.default_rng(seed).normal(points_mm, 0.04)

    trimesh.creation.box((80, 50, 30)).export(tmp_path / "block.stl")
    bank = calibrate([], cad=tmp_path / "block.stl", settings=SETTINGS.changed(unit="mm"))
    good, long = judged(bank, cloud(80.1, 1), cloud(80.8, 2))
    assert (good.reason, long.reason[-8:]) == ("", "too long")


def test_a_wrong_unit_is_named(write):
    with pytest.raises(Trt3dadError, match="give --cad-unit inch"):
        calibrate(good_scans(count=1), background=BELT, settings=SETTINGS, cad=write(mm_per_unit=25.4))
    with pytest.raises(Trt3dadError, match=r"5\.2e\+04 x .* does not fit into the sensor's view; check --cad-unit"):
        calibrate([], background=BELT, settings=SETTINGS, cad=write())


def test_the_file_of_another_part_is_warned_of_and_not_used(write):
    other = replace(PLATE, length_mm=80.0, width_mm=40.0)
    bank = calibrate(good_scans(count=2), background=BELT, settings=SETTINGS, cad=write(other), cad_unit="mm")
    assert any("no side of part.stl is like the good scans" in warning for warning in bank.report.warnings)
    assert bank.drawing.spec().features["part"].length.nominal_mm == pytest.approx(52, abs=0.2)
