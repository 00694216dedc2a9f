"""What an engineer would assemble for a deviation map: Open3D's global registration, small_gicp, and a k-d tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trt3dad.errors import needs_extra
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.devices.cpu import default_threads
from trt3dad.runtime.geometry.frames import apply

with needs_extra("bench"):
    import open3d as o3d
    import small_gicp
    from scipy.spatial import KDTree

# Shares of the part's longest side: 3 mm and 1 mm on a part of 100 mm.
_COARSE_VOXEL, _FINE_VOXEL = 0.03, 0.01
_PATCH = 0.03
_MOST_TEMPLATE_POINTS = 500_000
_ATTEMPTS, _GOOD_FIT = 4, 0.995


class Registration:
    """All that depends on the target alone is done once, and is not timed."""

    def __init__(self, target: Array) -> None:
        centred = target - target.mean(axis=0)
        self.size = float(np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1], axis=0).max())
        self._threads = default_threads()
        self._coarse, self._features = self._described(target)
        self._fine, self._tree = self._thinned(target)
        o3d.utility.random.seed(0)
        o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)  # it warns on standard output

    def __call__(self, points: Array) -> Array:
        """T_target_scan. RANSAC can land on a nearly symmetric pose, so a poor fit is tried again."""
        registration: Any = o3d.pipelines.registration
        (coarse, features), (fine, _) = self._described(points), self._thinned(points)
        reach, found = 1.5 * _COARSE_VOXEL * self.size, []
        checkers = [
            registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            registration.CorrespondenceCheckerBasedOnDistance(reach),
        ]
        pairs = registration.correspondences_from_features(features, self._features, mutual_filter=True)
        for _ in range(_ATTEMPTS):
            rough = registration.registration_ransac_based_on_correspondence(
                coarse, self._coarse, pairs, reach, checkers=checkers
            )
            refined = small_gicp.align(
                self._fine,
                fine,
                self._tree,
                rough.transformation,
                max_correspondence_distance=reach / 2,
                num_threads=self._threads,
                translation_epsilon=1e-4 * self.size,
            )
            found.append(refined)
            if refined.num_inliers > _GOOD_FIT * fine.size():
                break
        return np.asarray(max(found, key=lambda each: each.num_inliers).T_target_source)

    def _described(self, points: Array) -> tuple[Any, Any]:
        voxel, search = _COARSE_VOXEL * self.size, o3d.geometry.KDTreeSearchParamHybrid
        cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points)).voxel_down_sample(voxel)
        cloud.estimate_normals(search(2 * voxel, 30))
        cloud.orient_normals_towards_camera_location(cloud.get_center())  # or FPFH would depend on the pose
        fpfh: Any = o3d.pipelines.registration.compute_fpfh_feature  # its stub wants an argument that is optional
        return cloud, fpfh(cloud, search(5 * voxel, 100))

    def _thinned(self, points: Array) -> Any:
        return small_gicp.preprocess_points(points, _FINE_VOXEL * self.size, num_threads=self._threads)


class AssembledBaseline:
    def __init__(self, registration: Registration, references: Sequence[Array]) -> None:
        """`references` lie in the registration's target frame. Merged, they make a denser template than any one."""
        self._register = registration
        merged = np.concatenate(references)
        self._points = np.ascontiguousarray(merged[:: -(-len(merged) // _MOST_TEMPLATE_POINTS)])
        cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(self._points))
        cloud.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(12))
        self._normals, self._tree = np.asarray(cloud.normals), KDTree(self._points)
        voxels = np.floor(self._points / (_PATCH * registration.size))
        self._patches = np.unique(voxels, axis=0, return_inverse=True)[1].reshape(-1)

    def distance(self, placed: Array) -> float:
        """The worst patch's mean point-to-plane distance. Averaging finds shallower dents than the worst point does."""
        reach = _COARSE_VOXEL * self._register.size  # bounds the search, which keeps a wrong part quick
        gaps, nearest = self._tree.query(placed, distance_upper_bound=reach, workers=default_threads())
        near = np.isfinite(gaps)
        if near.mean() < _GOOD_FIT:
            return reach
        nearest = nearest[near]
        heights = np.abs(np.einsum("ij,ij->i", placed[near] - self._points[nearest], self._normals[nearest]))
        patches = self._patches[nearest]
        return float((np.bincount(patches, heights) / (np.bincount(patches) + 2)).max())  # a lone point counts less

    def score(self, points: Array) -> float:
        return self.distance(apply(self._register(points), points))
