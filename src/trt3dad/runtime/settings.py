"""Everything that a user can choose. The rest is derived from the good scans."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from trt3dad.runtime.identity.settings import PAPER_IDENTITY, IdentitySettings
from trt3dad.runtime.result import CheckName
from trt3dad.runtime.scan import Unit
from trt3dad.runtime.scene import SceneSettings

PresetName: TypeAlias = Literal["default", "paper"]
NeighbourCount: TypeAlias = Annotated[int, Field(ge=4, le=128)]  # a histogram's counts have seven bits


class _Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SurfaceSettings(_Group):
    scales: tuple[NeighbourCount, ...] = Field(default=(16,), min_length=1, max_length=3)
    """Neighbours in each FPFH, the point itself included."""
    normal_neighbours: NeighbourCount = 7
    centres: int = Field(default=1536, ge=1, le=65536)
    pool: int = Field(default=24, ge=1, le=256)
    """Points that LFSA averages around each centre."""
    coreset: float = Field(default=0.15, gt=0, le=1)
    """The share of the good scans' centres kept as prototypes."""
    rank: int = Field(default=4, ge=1)
    """The score is that of the centre with this rank, so a flaw must show at so many centres. 1 is the maximum."""
    descriptor: Literal["folded", "fpfh"] = "folded"
    """`folded` ignores which way normals point, so it does not depend on the pose. `fpfh` is Open3D's."""
    roughness: float = Field(default=400.0, ge=0, le=1e6)
    """The weight, beside the histograms, of how far the scan is from flat at its full resolution."""
    full_resolution: bool = False
    """Describe every point, rather than the working cloud whose spacing the bank fixes."""

    @field_validator("scales")
    @classmethod
    def _ascending(cls, scales: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(scales)))


class ShapeSettings(_Group):
    fixtured: bool = False
    """Parts lie as the good ones did, so the search over poses is skipped."""
    defect_depth_mm: PositiveFloat | None = None
    """Dents, bumps and bow up to this are let through."""
    defect_area_mm2: PositiveFloat | None = None
    """Dents and bumps smaller than this are let through."""
    resting_poses: int | None = Field(default=None, ge=1, le=6)
    """How many the good scans show. By default, only those that are plainly the same object are taught."""


class Settings(_Group):
    checks: tuple[CheckName, ...] = Field(default=("identity", "surface", "shape"), min_length=1)
    unit: Unit = "m"
    """Of point clouds. Depth frames take theirs from the camera."""
    viewpoint: Literal["auto", "all"] | tuple[float, float, float] = "auto"
    """Where clouds were seen from, in their own unit, or `all` for scans of the whole surface."""
    sensitivity: float = Field(default=1.0, ge=0.1, le=10)
    """Divides every learned limit's margin over the good parts."""
    remove_strays: bool = True
    scene: SceneSettings = SceneSettings()
    identity: IdentitySettings = IdentitySettings()
    surface: SurfaceSettings = SurfaceSettings()
    shape: ShapeSettings = ShapeSettings()

    @classmethod
    def preset(cls, name: PresetName = "default", **changes: Any) -> "Settings":
        """A preset with some settings changed. A dict changes only the named settings of its group."""
        return (_PAPER if name == "paper" else cls()).changed(**changes)

    def changed(self, **changes: Any) -> "Settings":
        values = self.model_dump()
        for key, value in changes.items():
            values[key] = {**values.get(key, {}), **value} if isinstance(value, dict) else value
        return Settings.model_validate(values)


_PAPER = Settings(
    checks=("identity", "surface"),
    remove_strays=False,
    identity=PAPER_IDENTITY,
    surface=SurfaceSettings(
        scales=(40, 80, 120),
        normal_neighbours=10,
        centres=4096,
        pool=128,
        coreset=0.05,
        rank=1,
        descriptor="fpfh",
        roughness=0.0,
        full_resolution=True,
    ),
)
