"""The limit rule, the noise model, the hold-out driver and the joining, each on its own."""

import numpy as np
import pytest

from tests.parts import GEOMETRY, sampler
from trt3dad.calib.holdout import held_out
from trt3dad.calib.limits import limit
from trt3dad.calib.multiview import join
from trt3dad.calib.noise import Sample
from trt3dad.calib.references import Preparer, make_reference
from trt3dad.calib.sensor import survey_sensor
from trt3dad.runtime.devices import kernel_constant
from trt3dad.runtime.geometry.frames import transform
from trt3dad.runtime.scene import Scene


@pytest.mark.parametrize(("parts", "most"), [(3, 0.012), (5, 0.003), (8, 0.001), (30, 0.0003)])
def test_the_limit_holds_for_few_parts_whatever_their_spread(parts, most):
    values = np.random.default_rng(parts).normal(50, 7, (4000, parts))
    limits = np.array([limit(each, resolution=0.0, parts=parts) for each in values])
    assert np.mean(np.random.default_rng(0).normal(50, 7, (50, 4000)) > limits) < most
    assert np.median(limits) < 50 + 7 * (4.5 + 15 / parts)


def test_equal_values_still_leave_the_resolution():
    assert limit([3.0] * 1000, resolution=0.5, parts=1000) == pytest.approx(3 + 4 * 0.5, rel=0.01)
    assert limit([3.0], resolution=0.5, parts=1) > limit([3.0] * 5, resolution=0.5, parts=5) > 3 + 4 * 0.5


def noise_sample(rng, scans=5, points=40_000, patches=400):
    curvatures = rng.choice(8, (scans, points), p=[0.65, 0.2, 0.1, 0.05, 0, 0, 0, 0])
    edges = rng.choice(6, (scans, points), p=[0.04, 0.04, 0.04, 0.04, 0.04, 0.8])
    bins = curvatures << 3 * kernel_constant("CURVATURE") | edges << 3 * kernel_constant("EDGE_ACROSS")
    rows, ring = rng.integers(patches, size=(scans, points)), (np.arange(patches) + np.array([[-1], [1]])) % patches
    return (
        Sample(list(bins), list(rows), ring),
        (0.04 * (1 + curvatures / 2) * np.where(edges == 0, 3, 1)).ravel(),
        rows,
    )


def test_the_noise_model_finds_the_factors_that_made_the_noise():
    rng = np.random.default_rng(0)
    sample, sigmas_mm, _ = noise_sample(rng)
    factors = sample.fit_factors(rng.normal(0, sigmas_mm), power=2)
    np.testing.assert_allclose(sample.spreads(factors), sigmas_mm, rtol=0.06)
    curvature = factors[kernel_constant("CURVATURE")]
    assert (curvature[4:] >= curvature[3]).all()  # bins that no scan showed


def test_a_place_is_loosened_by_the_other_scans_only():
    rng = np.random.default_rng(1)
    sample, _, rows = noise_sample(rng)
    values = rng.normal(size=rows.shape) + 8 * (rows == 100) * rng.normal(size=(5, 1))
    values[2] += 8 * (rows[2] == 300)
    places = sample.fit_places(values.ravel(), presumed=2.0 * (rows.ravel() == 200))
    assert places[-1, 100] > 3
    assert places[2, 300] == pytest.approx(1)  # a scan's own flaw does not excuse it
    assert 1.1 < places[-1, 200] < 5**0.5
    assert np.median(places) == pytest.approx(1)


def test_no_scan_is_measured_by_a_model_that_has_seen_it():
    assert held_out(range(7), fit=set, measure=lambda seen, scan: (scan, scan in seen, len(seen) >= 5)) == [
        (scan, False, True) for scan in range(7)
    ]


@pytest.mark.parametrize("view", ["whole", "frame"])
def test_joining_finds_the_true_poses_and_sets_a_stranger_apart(device, view):
    samples = [sampler(view=view).sample(seed) for seed in range(3)]
    scans, scene = (
        [*(each.scan for each in samples), sampler("flange", view=view).sample(0).scan],
        Scene(GEOMETRY.scene, "m"),
    )
    references = [make_reference(device, str(row), scan, scene, GEOMETRY) for row, scan in enumerate(scans)]
    preparer = Preparer(device, survey_sensor(device, references, scene, GEOMETRY), GEOMETRY)
    groups = join(preparer, references)
    assert [sorted(layer.reference.name for layer in group.layers) for group in groups] == [["0", "1", "2"], ["3"]]
    poses = [
        layer.T_template_part
        @ transform(shift=-preparer.part(layer.reference).cloud.origin_mm)
        @ np.diag([1000, 1000, 1000, 1])
        @ samples[int(layer.reference.name)].T_scan_mesh
        for layer in groups[0].layers
    ]
    for pose in poses[1:]:
        np.testing.assert_allclose(pose[:3, :3] / 1000, poses[0][:3, :3] / 1000, atol=0.01)
        np.testing.assert_allclose(pose[:3, 3], poses[0][:3, 3], atol=0.3)
