import numpy as np
import pytest

from tests.clouds import ball, cleaned
from trt3dad.runtime.geometry.cloud import fit_planes
from trt3dad.runtime.geometry.grid import with_w
from trt3dad.runtime.settings import Settings
from trt3dad.runtime.surface.features import describe_patches, histogram_columns, point_features
from trt3dad.runtime.surface.prototypes import Prototypes, spread_scores

PAPER = Settings.preset("paper").surface


def features_of(grid, settings, normals=None):
    neighbours = grid.neighbours(grid.points, [settings.normal_neighbours, *settings.scales])
    if normals is None:
        normals, _ = fit_planes(grid, neighbours, settings.normal_neighbours)
    return grid.device.download(normals), grid.device.download(point_features(grid, normals, neighbours, settings))


@pytest.mark.parametrize("name", ["bunny/scan_00.xyz", "cartons/small_box_1_raw.ply"])
def test_normals_and_fpfh_match_open3d_on_real_scans(device, data, name):
    o3d = pytest.importorskip("open3d", exc_type=ImportError)
    grid = cleaned(device, np.asarray(o3d.io.read_point_cloud(str(data / name)).points) * 1000, neighbours=120).grid
    normals, features = features_of(grid, PAPER)

    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(device.download(grid.points)[:, :3].astype(float)))
    cloud.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(10))
    assert np.quantile(np.abs((np.asarray(cloud.normals) * normals[:, :3]).sum(axis=1)), 0.02) > 0.9999

    cloud.normals = o3d.utility.Vector3dVector(normals[:, :3].astype(float))
    fpfh = o3d.pipelines.registration.compute_fpfh_feature
    expected = np.hstack([fpfh(cloud, o3d.geometry.KDTreeSearchParamKNN(k)).data.T for k in PAPER.scales])
    errors = np.linalg.norm(features[:, histogram_columns(PAPER)] - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(errors) < 1e-4
    assert np.quantile(errors, 0.99) < 2e-2


def test_folded_features_ignore_which_way_normals_point(device):
    grid, settings = cleaned(device, ball(3000) * [1, 0.6, 0.3]).grid, Settings().surface
    normals, features = features_of(grid, settings)
    flipped = normals * np.random.default_rng(0).choice([-1, 1], (len(normals), 1))
    np.testing.assert_allclose(features_of(grid, settings, device.upload(flipped))[1], features, atol=1e-3)


@pytest.mark.parametrize("centres", [20, 500])
def test_patches_are_the_mean_feature_around_each_centre(device, centres):
    settings = PAPER.model_copy(update={"centres": centres})
    grid = cleaned(device, ball(3000) * [1, 0.6, 0.3], neighbours=120).grid
    pooled = device.download(describe_patches(grid, grid.points[:centres], settings))
    points, features = device.download(grid.points)[:, :3], features_of(grid, settings)[1]
    pools = np.linalg.norm(points[:centres, None] - points, axis=2).argsort(axis=1)[:, :128]
    np.testing.assert_allclose(pooled, features[pools].mean(axis=1), atol=1e-3)


@pytest.mark.parametrize("count", [1, 64, 150])
def test_nearest_prototype_matches_brute_force(device, count):
    rng = np.random.default_rng(count)
    prototypes, features = rng.normal(size=(count, 72)), rng.normal(size=(37, 72))
    expected = np.linalg.norm(features[:, None] - prototypes, axis=2).min(axis=1)
    np.testing.assert_allclose(Prototypes(device, prototypes).distances(device.upload(features)), expected, rtol=1e-5)


def test_spread_scores_interpolate_the_three_nearest_centres(device):
    centres, points = ball(2000), ball(500, seed=1)
    spread = spread_scores(device, centres, centres[:, 0], device.upload(with_w(points, 0)))
    closeness = 1 / np.linalg.norm(points[:, None] - centres, axis=2)
    closeness *= closeness >= np.sort(closeness, axis=1)[:, -3:-2]
    np.testing.assert_allclose(device.download(spread), closeness @ centres[:, 0] / closeness.sum(axis=1), atol=1e-3)
