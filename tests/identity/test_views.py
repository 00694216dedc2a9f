from contextlib import closing

import numpy as np
import pytest

from tests.identity.plain import lumpy_cloud, uploaded
from trt3dad.bench.accuracy.fewshot import few_shot, read_shapes
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.settings import PAPER_IDENTITY, IdentitySettings
from trt3dad.runtime.identity.views import begin_views
from trt3dad.runtime.settings import Settings
from trt3dad.sim.poses import moved, random_turn

DEFAULT = IdentitySettings()


@pytest.fixture(scope="module")
def small(device, engines):
    with closing(open_encoder(device, engines, "small")) as encoder:
        yield encoder


def seen(encoder, points, settings=DEFAULT):
    rotation = principal_rotation(points) if settings.canonical_pose else None
    return begin_views(encoder.device, encoder, uploaded(encoder.device, points), settings, rotation)()


def test_a_turned_rescan_is_far_nearer_than_another_shape(small):
    scan, rescan = np.split(lumpy_cloud(0, 16_000), 2)
    model = IdentityModel.from_appearances([seen(small, scan)], DEFAULT)
    same = model.distance(seen(small, moved(random_turn(np.random.default_rng(0)), rescan * 1000)))
    others = [model.distance(seen(small, lumpy_cloud(seed, 8000))) for seed in (1, 2, 3)]
    assert same < 0.35
    assert min(others) > 2 * same


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_nudge_barely_moves_the_distance(small, seed):
    scan, rescan = np.split(lumpy_cloud(seed, 16_000), 2)
    nudge = np.random.default_rng(seed).normal(scale=1e-5, size=scan.shape)
    model = IdentityModel.from_appearances([seen(small, scan)], DEFAULT)
    assert model.distance(seen(small, rescan + nudge)) == pytest.approx(model.distance(seen(small, rescan)), abs=0.015)
    assert model.distance(seen(small, scan + nudge)) < 0.1  # all of INT8's rounding, drawn anew


@pytest.mark.parametrize("settings", [DEFAULT, PAPER_IDENTITY.model_copy(update={"views": 5})], ids=["small", "paper"])
def test_features_are_identical_on_every_run_and_thread_count(device, engines, settings):
    runs = []
    for threads in (1, 3):
        with closing(open_encoder(CpuDevice(threads), engines, settings.tower)) as encoder:
            runs += [seen(encoder, lumpy_cloud(0), settings).features for _ in range(2)]
    CpuDevice(device.threads)  # the thread count belongs to the process
    np.testing.assert_array_equal(runs, [runs[0]] * 4)


@pytest.mark.parametrize("views", [5, 10, 20, 30])
def test_every_view_count_gives_unit_features_and_weights_above_zero(small, views):
    appearance = seen(small, lumpy_cloud(0), IdentitySettings(views=views, gamma=1e-12))
    np.testing.assert_allclose(np.linalg.norm(appearance.features, axis=1), np.ones(views), rtol=1e-5)
    assert appearance.dark_shares.min() > 0


def test_paper_preset_matches_torch_and_open_clip(device, engines):
    pytest.importorskip("open_clip")
    from trt3dad.bench.identity_baseline import IdentityBaseline

    clouds = [lumpy_cloud(seed) for seed in range(2)]
    with closing(open_encoder(device, engines, "paper")) as encoder:
        reference, test = (seen(encoder, cloud, PAPER_IDENTITY) for cloud in clouds)
    baseline = IdentityBaseline()
    features, dark_shares = baseline.describe(clouds[0])
    assert (features.numpy() * reference.features).sum(axis=1).min() > 0.9999
    np.testing.assert_allclose(reference.dark_shares, dark_shares, atol=1e-3)
    baseline.fit(clouds[:1])
    distance = IdentityModel.from_appearances([reference], PAPER_IDENTITY).distance(test)
    assert distance == pytest.approx(baseline.score(clouds[1]), rel=5e-3)


def mean_aurocs(data, engines, preset, turned):
    result = few_shot(
        read_shapes(data / "shapes16.npz"), Settings.preset(preset), range(100, 110), turned=turned, engines=engines
    )
    return np.array([100 * np.mean(list(classes.values())) for classes in result.aurocs.values()])


@pytest.mark.toolchain
def test_default_accuracy_on_turned_shapes(data, engines):
    assert (mean_aurocs(data, engines, "default", turned=True) >= [89.5, 95, 95.5]).all()


@pytest.mark.toolchain
def test_paper_accuracy_is_that_of_the_method_in_torch(data, engines):
    np.testing.assert_allclose(mean_aurocs(data, engines, "paper", turned=False), [86.1, 91.2, 92.3], atol=1.5)
