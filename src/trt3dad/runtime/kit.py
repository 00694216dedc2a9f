"""A known bad part, which a bank keeps so that no later change lets it pass."""

from dataclasses import dataclass

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.camera import Camera, ImageCamera
from trt3dad.runtime.scan import DepthFrame, HeightMap, PointCloud, Scan, Unit


@dataclass(frozen=True)
class KitPart:
    name: str
    values: Array
    """The scan as it came, with its background."""
    camera: ImageCamera | None = None
    unit: Unit | None = None

    @classmethod
    def of(cls, name: str, scan: Scan) -> "KitPart":
        if isinstance(scan, PointCloud):
            return cls(name, scan.points, unit=scan.unit)
        return cls(name, scan.depth if isinstance(scan, DepthFrame) else scan.heights, scan.camera)

    def scan(self) -> Scan:
        if self.camera is None:
            return PointCloud(self.values, self.unit)
        if isinstance(self.camera, Camera):
            return DepthFrame(self.values, self.camera)
        return HeightMap(self.values, self.camera)
