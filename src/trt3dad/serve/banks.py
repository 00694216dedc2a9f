"""The station's part types, and the one in use."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trt3dad.errors import Trt3dadError
from trt3dad.io.scans import printable
from trt3dad.mixed.detector import MixedDetector
from trt3dad.runtime.bank import Bank
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import DeviceName
from trt3dad.runtime.hardware import Hardware
from trt3dad.runtime.result import Result
from trt3dad.runtime.scan import Scan


class UnknownBankError(Trt3dadError):
    """The station was not started with this bank."""


class PartType(NamedTuple):
    number: int
    name: str
    path: Path
    bank: Bank
    bank_id: str


class Banks:
    """Any thread may read `active` and `types`. The rest belongs to the inspection thread, as the detectors do."""

    def __init__(self, paths: Sequence[Path], engines: Path | None, device: DeviceName, mixed: bool = False) -> None:
        self.types = [_load(number, path) for number, path in enumerate(paths, start=1)]
        if len({part_type.name for part_type in self.types}) < len(paths):
            raise Trt3dadError("two banks have the same name, and changeover goes by name; rename one")
        self.active = self.types[0]
        self._engines, self.device = engines, device
        """Once opened, `auto` has become the device that it chose."""
        self._detectors: dict[str, Detector] = {}
        self.mixed = mixed
        """Every type is in use at once. The first one's scene finds the parts."""
        self._hardware: Hardware | None = None
        self._sorter: MixedDetector | None = None

    @property
    def chosen(self) -> PartType | None:
        """The type that every part must be of."""
        return None if self.mixed else self.active

    def find(self, choice: str | int) -> PartType:
        named = [t for t in self.types if choice in (t.name, t.path.name)]
        if found := named or [t for t in self.types if str(choice) == str(t.number)]:
            return found[0]
        offered = ", ".join(f"{part_type.number} {part_type.name}" for part_type in self.types)
        raise UnknownBankError(f"there is no bank {choice}; this station has {offered}")

    def reload(self, choice: str | int) -> PartType:
        """Reads the file again, so that a bank that was taught anew takes effect."""
        old = self.find(choice)
        new = _load(old.number, old.path)
        return old if new.bank_id == old.bank_id else new

    def insist_on_gpu(self) -> None:
        """After a GPU's fault, `auto` must not carry on unnoticed at a CPU's pace."""
        self.device = "cuda" if self.device == "auto" else self.device

    def install(self, part_type: PartType) -> PartType:
        """In place of the version that has its number."""
        detector = self.detector(part_type)
        if self._sorter:
            self._sorter.put(part_type.name, detector)
        self.types[part_type.number - 1] = part_type
        self.active = self.types[self.active.number - 1]
        in_use = {other.bank_id for other in self.types}
        self._detectors = {bank_id: detector for bank_id, detector in self._detectors.items() if bank_id in in_use}
        return part_type

    def open(self) -> str:
        """Loads every bank's engines, and says what they run on."""
        descriptions = [self.detector(part_type).description for part_type in self.types]
        if self.mixed and self._hardware and not self._sorter:
            sorter = MixedDetector({}, device=self._hardware)
            for part_type in self.types:
                sorter.put(part_type.name, self.detector(part_type))
            self._sorter = sorter
        return max(descriptions, key=len)

    def inspect(self, scan: Scan, maps: bool) -> tuple[Result, PartType | None]:
        """With the type that it was judged as."""
        if not self.mixed:
            return self.detector(self.active).inspect(scan, maps=maps), self.active
        if not self._sorter:
            self.open()
        assert self._sorter
        result = self._sorter.inspect(scan, maps=maps)
        return result, next((part_type for part_type in self.types if part_type.name == result.bank), None)

    def detector(self, part_type: PartType) -> Detector:
        if self._hardware is None:
            self._hardware = Hardware(self.device, self._engines)
            self.device = self._hardware.device.kind
        if part_type.bank_id not in self._detectors:
            self._detectors[part_type.bank_id] = Detector(part_type.bank, device=self._hardware)
        return self._detectors[part_type.bank_id]

    def close(self) -> None:
        """The next `detector` opens the device afresh."""
        hardware, self._hardware, self._sorter, self._detectors = self._hardware, None, None, {}
        if hardware is not None:
            hardware.close()


def _load(number: int, path: Path) -> PartType:
    bank = Bank.load(path)
    return PartType(number, printable(path.stem), path, bank, bank.id)
