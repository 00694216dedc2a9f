"""Builds every check's model from the references, and measures each reference while it is held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trt3dad.calib.drawing import ignored_zones
from trt3dad.calib.multiview import join
from trt3dad.calib.references import Preparer, halves
from trt3dad.calib.resting_poses import choose_groups
from trt3dad.calib.shape import TaughtShape, teach_shape
from trt3dad.calib.surface import choose_prototypes, held_out_surface_scores
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Reference
from trt3dad.runtime.encoders import Encoder
from trt3dad.runtime.finding import MeasureName, Measures
from trt3dad.runtime.identity.check import IdentityReference, appearance_of
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.surface.check import patches_of


@dataclass
class Study:
    references: list[Reference]
    """The scans that the models were built from."""
    measures: list[Measures]
    """Of each, while it was held out."""
    bare_measures: list[Measures] = field(default_factory=list)
    shapes: list[TaughtShape] = field(default_factory=list)
    poses: list[list[Reference]] = field(default_factory=list)
    """The scans of each shape."""
    prototypes: Array | None = None
    identity: IdentityReference | None = None
    warnings: list[str] = field(default_factory=list)


def by_name(measures: Sequence[Measures]) -> dict[MeasureName, list[float]]:
    return {
        name: [each[name] for each in measures if name in each]
        for name in {name: 0 for each in measures for name in each}
    }


def study_references(
    preparer: Preparer,
    references: Sequence[Reference],
    checks: Sequence[str],
    encoder: Encoder | None,
    earlier: Drawing | None = None,
) -> Study:
    study = Study(list(references), [{} for _ in references])
    rotations: Sequence[Array | None] = [None] * len(references)
    if "shape" in checks:
        study, rotations = _study_shape(preparer, references, earlier)
    if "surface" in checks:
        study.prototypes, scores = teach_surface(preparer, study.references)
        study.measures = [each | {"surface": score} for each, score in zip(study.measures, scores, strict=True)]
    if encoder:
        study.identity, scores = teach_identity(preparer, study.references, encoder, rotations)
        study.measures = [each | {"identity": score} for each, score in zip(study.measures, scores, strict=True)]
    return study


def _study_shape(
    preparer: Preparer, references: Sequence[Reference], earlier: Drawing | None
) -> tuple[Study, list[Array | None]]:
    groups, warnings = choose_groups(preparer, join(preparer, references), references)
    if groups[0].allowed.flex_mm or groups[0].allowed.noise_mm > preparer.sensor.noise_mm:
        warnings.append("the good parts bend or vary far beyond the sensor's noise, so shape allows for that")
    shapes, found = (
        [teach_shape(preparer, group, ignored_zones(earlier, group.layers, preparer)) for group in groups],
        {},
    )
    for group, shape in zip(groups, shapes, strict=True):
        # Where only two or three views saw a place, they are no consensus against which one could be odd.
        unexcused = shape.measures if group.chained else shape.bare_measures
        # A lone scan was tested in halves, of which the first stands for it.
        for layer, *own in zip(group.layers, shape.measures, unexcused, shape.rotations, strict=False):
            found[id(layer.reference)] = own
    taught = [reference for reference in references if id(reference) in found]
    measures, bare, rotations = (list(column) for column in zip(*(found[id(each)] for each in taught), strict=True))
    poses = [[layer.reference for layer in group.layers] for group in groups]
    return Study(taught, measures, bare, shapes, poses, warnings=warnings), rotations


def teach_surface(preparer: Preparer, references: Sequence[Reference]) -> tuple[Array, list[float]]:
    device, settings = preparer.device, preparer.settings.surface
    features = [device.download(patches_of(preparer.part(each)).features) for each in _with_halves(references)]
    scores = held_out_surface_scores(device, features[len(references) :] or features, settings)
    return choose_prototypes(device, features[: len(references)], settings), _worst_half(scores, references)


def teach_identity(
    preparer: Preparer, references: Sequence[Reference], encoder: Encoder, rotations: Sequence[Array | None]
) -> tuple[IdentityReference, list[float]]:
    settings, count = preparer.settings.identity, len(references)
    scans = enumerate(_with_halves(references))
    looks = [appearance_of(preparer.part(each), encoder, rotations[row % count]) for row, each in scans]
    scores = IdentityModel.from_appearances(looks[count:] or looks, settings).held_out_distances()
    return IdentityReference.fit(looks[:count], encoder, settings), _worst_half(scores, references)


def _with_halves(references: Sequence[Reference]) -> list[Reference]:
    """A lone scan is followed by its halves, which stand in for held-out scans."""
    return [*references, *(halves(references[0]) if len(references) == 1 else [])]


def _worst_half(scores: list[float], references: Sequence[Reference]) -> list[float]:
    return scores if len(references) > 1 else [max(scores)]
