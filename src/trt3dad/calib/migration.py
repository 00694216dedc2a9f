"""Brings a stored bank up to this release, from the good scans that it holds."""

from pathlib import Path
from typing import Any

from trt3dad.calib.building import build_bank
from trt3dad.calib.limits import set_limits
from trt3dad.calib.references import Preparer
from trt3dad.calib.study import teach_identity
from trt3dad.errors import BankError, ScanError
from trt3dad.runtime.bank import Bank, Reference, Report
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.devices import CpuDevice, Device
from trt3dad.runtime.encoders import Encoder
from trt3dad.runtime.registration.alignment import Target, align
from trt3dad.runtime.registration.template import SurfaceIndex
from trt3dad.runtime.scene import Scene
from trt3dad.runtime.settings import Settings


def from_format_1(fields: dict[str, Any], path: Path | str) -> Bank:
    """Its models are rebuilt. Identity's needs an encoder, and follows when a detector opens the bank."""
    references = [_reference(**each) for each in fields["references"]]
    settings, earlier = Settings.model_validate(fields["settings"]), Report.model_validate(fields["report"])
    if all(reference.is_cad for reference in references):  # format 1 forgot the checks that had to wait for scans
        settings = settings.changed(checks=Settings().checks)
    if len(fields["templates"]) > 1:
        settings = settings.changed(shape={"resting_poses": len(fields["templates"])})
    scene, camera = (
        Scene(settings.scene, settings.unit, fields["background"]),
        fields["camera"] and Camera(**fields["camera"]),
    )
    try:
        with CpuDevice() as device:
            bank = build_bank(device, None, settings, scene, references, camera)
    except (BankError, ScanError, ValueError) as error:
        cause = f"cannot be rebuilt from its scans ({error}); run trt3dad calib again"
        raise BankError(f"{path} is of an earlier release, and {cause}") from error
    bank.report.trial_scans, bank.report.trial_rejects = earlier.trial_scans, earlier.trial_rejects
    if earlier.trial_scans:
        bank.report.warnings.append("the trial was run on an earlier release's limits; repeat it with --trial")
    return bank


def _reference(camera: dict[str, Any] | None, **fields: Any) -> Reference:
    """Format 1 kept no backdrop, so its scans count as cut out."""
    if camera is None:
        return Reference(**fields)
    return Reference(**fields, camera=Camera(**camera), picture=(camera["height"], camera["width"]))


def with_encoder(bank: Bank, device: Device, encoder: Encoder) -> Bank:
    """The same bank, with its scans embedded by this encoder."""
    preparer, scans = (
        Preparer(device, bank.sensor, bank.settings),
        [each for each in bank.references if not each.is_cad],
    )
    targets = [Target(SurfaceIndex(device, template.surface), template.initial) for template in bank.templates]
    rotations = [align(preparer.part(scan), targets).T_template_part[:3, :3] if targets else None for scan in scans]
    identity, scores = teach_identity(preparer, scans, encoder, rotations)
    good = dict(bank.good_measures)
    good["identity"] = scores
    limit = set_limits(good, min(bank.report.distinct_parts, len(scans)), bank.sensor, bank.settings, identity)[
        "identity"
    ]
    embedded = bank.changed(identity=identity, good_measures=good, limits=bank.limits | {"identity": limit})
    embedded.__dict__["id"] = bank.id  # history knows the bank by its file
    device.take_spans()
    return embedded
