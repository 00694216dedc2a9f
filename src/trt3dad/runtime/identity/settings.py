"""The identity check's options."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

TowerName: TypeAlias = Literal["small", "paper"]


class IdentitySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tower: TowerName = "small"
    views: Literal[4, 5, 10, 20, 30] = 4
    gamma: float | None = Field(default=None, gt=0, lt=1)
    """A view's weight is the references' share of pixels darker than this. Without it, views weigh the same."""
    metric: Literal["euclidean", "cosine", "manhattan"] = "cosine"
    aggregate: Literal["sum", "mean", "min", "softmin"] = "softmin"
    """How the distances to the references become one. `softmin` blends the nearest three, where they are close."""
    canonical_pose: bool = True


PAPER_IDENTITY = IdentitySettings(
    tower="paper", views=10, gamma=0.2, metric="euclidean", aggregate="sum", canonical_pose=False
)


def usual_views(tower: TowerName) -> int:
    return (PAPER_IDENTITY if tower == "paper" else IdentitySettings()).views
