"""The shape check of every resting pose, together with the drawing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.devices import Device
from trt3dad.runtime.finding import Finding
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.check import DrawingCheck, Gauged
from trt3dad.runtime.measure.handover import user_zones
from trt3dad.runtime.part import Part
from trt3dad.runtime.registration.alignment import Alignment
from trt3dad.runtime.shape.check import ShapeCheck
from trt3dad.runtime.shape.template import Zone, inside_any

_TURNS_TRIED = 2


class SpecifiedShape:
    def __init__(self, device: Device, bank: Bank) -> None:
        assert bank.drawing
        self._device, self._drawn = device, bank.drawing.template
        self._up = bank.drawing.survey.T_plan_template[2, :3]
        self._zones, self._drawing = user_zones(bank.drawing), DrawingCheck(device, bank.drawing)
        templates = list(bank.templates)
        templates[self._drawn] = drawn = replace(templates[self._drawn], zones=self._zones)
        self._checks = [ShapeCheck(device, template, bank.limits, bank.settings.shape) for template in templates]
        ignored = inside_any([zone for zone in self._zones if zone.ignored], drawn.patches.centres_mm)
        self._heeded_share = 1 - float(drawn.patches.shares @ ignored / drawn.patches.shares.sum())
        self.targets = [check.target for check in self._checks]

    def __call__(self, part: Part, alignment: Alignment) -> tuple[Finding, Alignment]:
        """With the pose that it was judged in, which for a symmetric part is the one that suits its drawing."""
        row = self.targets.index(alignment.target)
        check = self._checks[row]
        with self._device.stage("measure"):
            gauged = self._drawing.measure(part, alignment) if row == self._drawn else None
        with self._device.stage("shape"):
            finding = check(part, alignment, gauged.explained if gauged else None)
            for turned, again in self._other_poses(part, alignment, finding, gauged):
                if (other := check(part, turned, again.explained if again else None)).score.ratio <= 1:
                    finding, alignment, gauged = other, turned, again
                    break
        if row == self._drawn and finding.coverage is not None:
            finding = replace(finding, coverage=finding.coverage * self._heeded_share)
        if gauged is None or finding.point_scores is None:  # another side, or no pose fits
            return self._drawing.unseen(finding), alignment
        return self._drawing.joined(gauged, finding), alignment

    def zones_in(self, alignment: Alignment) -> list[Zone]:
        """The specification's own zones, for points of the part."""
        zones = self._zones if alignment.target is self.targets[self._drawn] else []
        return [replace(zone, T_cube_template=zone.T_cube_template @ alignment.T_template_part) for zone in zones]

    def _other_poses(
        self, part: Part, alignment: Alignment, finding: Finding, gauged: Gauged | None
    ) -> Iterator[tuple[Alignment, Gauged | None]]:
        """Those in which a part that did not pass may yet do so, each with its measurements."""
        drawn, faults = alignment.target is self.targets[self._drawn], gauged.faults if gauged else []
        hidden = bool(gauged and gauged.unmeasured and not faults and finding.score.ratio <= 1)
        for pose in self._other_turns(part, alignment, finding, hidden) if drawn else ():
            turned = Alignment.at(alignment.target, part, alignment.viewpoint, pose)
            again = self._drawing.measure(part, turned)
            if not hidden or (again and not again.unmeasured and not again.faults):
                yield turned, again
        # A wrong turn misplaces at least two features: one that it lacks here, and one that it has there.
        misplaced = sum(defect.kind in ("missing", "extra") for defect in finding.defects)
        for turned in alignment.second_opinions(part) if misplaced + len({each.name for each in faults}) > 1 else ():
            again = self._drawing.measure(part, turned) if drawn else None
            if not (again and again.faults):
                yield turned, again

    def _other_turns(self, part: Part, alignment: Alignment, finding: Finding, hidden: bool) -> list[Array]:
        """A serial number may be all that tells one end of a part from the other, and a shadow may hide one end."""
        if not (self._zones if finding.defects else hidden) or part.settings.shape.fixtured:
            return []
        places_mm = np.reshape([defect.center_mm for defect in finding.defects], (-1, 3)) - part.cloud.origin_mm
        if finding.defects and inside_any(self._zones, apply(alignment.T_template_part, places_mm)).all():
            return []
        poses = alignment.target.initial.symmetries @ alignment.T_template_part
        up = np.linalg.inv(alignment.T_template_part)[:3, :3] @ self._up
        return [
            pose
            for pose in poses
            if (alignment.viewpoint is None or pose[:3, :3] @ up @ self._up > 0)
            and inside_any(self._zones, apply(pose, places_mm)).all()
        ][:_TURNS_TRIED]
