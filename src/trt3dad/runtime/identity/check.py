"""Holds a part's appearance against the good parts'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trt3dad.errors import EngineError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.encoders import Encoder
from trt3dad.runtime.engines import export_command
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.limit import wrong_distance
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import Appearance, begin_views
from trt3dad.runtime.part import Part
from trt3dad.runtime.result import CheckScore


@dataclass(frozen=True)
class IdentityReference:
    features: Array
    dark_shares: Array
    fingerprint: str
    """Of the encoder's weights and preprocessing: features from another cannot be compared with these."""
    backbone: str
    wrong_distance: float | None = None
    """What most wrong objects score above."""

    @classmethod
    def fit(
        cls, appearances: Sequence[Appearance], encoder: Encoder, settings: IdentitySettings
    ) -> "IdentityReference":
        model = IdentityModel.from_appearances(appearances, settings)
        wrong = wrong_distance(model, encoder.cohort)
        return cls(model.features, model.dark_shares, encoder.fingerprint, encoder.backbone, wrong)


def is_outdated(reference: IdentityReference | None, encoder: Encoder) -> bool:
    """Whether a bank's scans must be embedded again, for a later export of the backbone that it was made with."""
    return reference is None or (
        reference.fingerprint != encoder.fingerprint and reference.backbone == encoder.backbone
    )


def appearance_of(part: Part, encoder: Encoder, R_template_part: Array | None = None) -> Appearance:
    """Seen in the template's axes where the part has a pose, and otherwise in its own principal axes."""
    return _begin_appearance(part, encoder, R_template_part)()


def _begin_appearance(part: Part, encoder: Encoder, R_template_part: Array | None) -> Callable[[], Appearance]:
    settings, points = part.settings.identity, part.cloud.grid.points
    working_mm = None
    if settings.tower == "small":  # walls come and go with the view
        working_mm = part.facing_sample_mm(part.viewpoint) if part.viewpoint else part.sample_mm
    rotation = R_template_part if settings.canonical_pose else None
    if settings.canonical_pose and rotation is None:
        rotation = principal_rotation((part.device.download(points) if working_mm is None else working_mm)[:, :3])
    return begin_views(part.device, encoder, points if working_mm is None else working_mm, settings, rotation)


class IdentityCheck:
    def __init__(
        self, encoder: Encoder, reference: IdentityReference, settings: IdentitySettings, limit: float
    ) -> None:
        if encoder.fingerprint != reference.fingerprint:
            command = export_command(encoder.tower.folder, settings.tower, reference.backbone)
            raise EngineError(
                f"the bank was made with another encoder ({reference.backbone}, {reference.fingerprint[:12]}) than the "
                f"engines folder holds ({encoder.backbone}, {encoder.fingerprint[:12]}); run: {command} "
                "(or move the bank to this encoder with: trt3dad calib --add-to BANK --out BANK)"
            )
        self._encoder, self._limit = encoder, limit
        self._model = IdentityModel(reference.features, reference.dark_shares, settings)

    def begin(self, part: Part, R_template_part: Array | None) -> Callable[[], Finding]:
        """Starts the encoder aside, and returns what finishes the check."""
        with part.device.stage("identity"):
            appearance = _begin_appearance(part, self._encoder, R_template_part)
        return lambda: self._finish(appearance)

    def _finish(self, appearance: Callable[[], Appearance]) -> Finding:
        with self._encoder.device.stage("identity"):
            distance = self._model.distance(appearance())
        reason = "looks like another object"
        return Finding(CheckScore(score=distance, limit=self._limit), {"identity": distance}, reason)
