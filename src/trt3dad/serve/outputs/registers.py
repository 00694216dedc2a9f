"""A result as a PLC reads it: 16-bit registers, with lengths as pairs in micrometres."""

from trt3dad.serve.records import Record, is_outside

VERDICT_CODES = {"pass": 1, "reject": 2, "empty": 3, "invalid": 4}
CHECK_BITS = {"identity": 1, "surface": 2, "shape": 4}
MAX_MEASUREMENTS = 250
NO_COVERAGE, UNMEASURED = 0xFFFF, -(2**31)
NO_RESULT = [0] * 17 + [NO_COVERAGE, 0, 0] + [0x8000, 0] * MAX_MEASUREMENTS
"""A length of 0 is a perfect position, so it cannot stand for none."""


def result_registers(record: Record) -> list[int]:
    """From address 104 on, as docs/integration.md lists them."""
    failed = sum(CHECK_BITS[name] for name, check in record.checks.items() if check.ratio > 1)
    registers = [(record.part or 0) & 0xFFFF, VERDICT_CODES[record.verdict], _word((record.score or 0) * 1000), failed]
    registers += [_word(len(record.defects)), _word(record.latency_ms)]
    first = [(d.depth_mm, d.area_mm2, *d.center_mm) for d in record.defects[:1]]
    registers += [half for value in (first[0] if first else [0.0] * 5) for half in _pair(value)]
    measurements = list(record.measurements.values())
    outside = [is_outside(measurement) for measurement in measurements]
    registers += [record.part_type, NO_COVERAGE if record.coverage is None else _word(record.coverage * 1000)]
    registers += [_word(len(measurements)), _word(outside.index(True) + 1 if any(outside) else 0)]
    registers += [half for measurement in measurements[:MAX_MEASUREMENTS] for half in _pair(measurement.value_mm)]
    return registers + NO_RESULT[len(registers) :]


def invalid_registers(part: int) -> list[int]:
    return [part & 0xFFFF, VERDICT_CODES["invalid"], *NO_RESULT[2:]]


def _word(value: float) -> int:
    return min(round(value), 0xFFFF)


def _pair(value: float | None) -> tuple[int, int]:
    """In thousandths, signed, high word first."""
    whole = UNMEASURED if value is None else max(min(round(value * 1000), 2**31 - 1), UNMEASURED + 1)
    return (whole >> 16) & 0xFFFF, whole & 0xFFFF
