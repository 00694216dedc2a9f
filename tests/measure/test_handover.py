"""A stated tolerance loosens only its own dimension."""

from dataclasses import replace
from functools import cache

import pytest

from tests.measure.plates import BELT, PLATE, SETTINGS, good_scans, judged, scan, taught
from trt3dad import apply_spec, calibrate
from trt3dad.calib.spec_file import parse_spec
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature

WIDE = """[features]
part = { length = { tolerance_mm = 1.5 }, flatness = { tolerance_mm = 0.4 } }
hole_1 = { position = { tolerance_mm = 1.5 } }
slot_1 = { position = { tolerance_mm = 1.5 }, length = { tolerance_mm = 2.5 } }
pin_1 = { position = { tolerance_mm = 1.0 }, height = { tolerance_mm = 0.8 } }
"""
LOW_PIN = PLATE.changed("pin_1", height_mm=3.4)
SLOT_ENDS = [Feature(x, -8, 5, 4, name=str(x), kind="slot") for x in (-15.5, -8.5)]
BOSSED = (
    PLATE.adding(Feature(13, -8, 9, 9, name="boss", kind="pin", height_mm=1.5))
    .adding(Feature(6, 6, 11, 11, name="washer", kind="pin", height_mm=1.5))
    .adding(Feature(6, 6, 5, 5, name="screw", kind="pin", height_mm=3.0))
)


@cache
def bossed():
    return calibrate(good_scans(BOSSED), background=BELT, settings=SETTINGS)


def with_heights_stated(*diameters_mm):
    """Of the pins with these diameters."""
    drawing = bossed().drawing
    pins = {name: drawing.feature(name) for name in drawing.callouts if name.startswith("pin")}
    names = [min(pins, key=lambda name: abs(pins[name].width_mm - each_mm)) for each_mm in diameters_mm]
    spec = "".join(f"[features.{name}]\nheight = {{ tolerance_mm = 0.8 }}\n" for name in names)
    return apply_spec(bossed(), parse_spec(spec))


@cache
def wide():
    return apply_spec(taught(), parse_spec(WIDE))


@pytest.mark.parametrize(
    "part",
    [
        PLATE.changed("slot_1", x_mm=-11.3, y_mm=-7, length_mm=14),
        LOW_PIN,
        LOW_PIN.changed("pin_1", x_mm=17.7),
        PLATE.changed("pin_1", height_mm=4.6).changed("hole_1", y_mm=8).resized(longer_mm=1, bow_mm=0.3),
    ],
    ids=["slot", "low pin", "moved pin", "several"],
)
def test_a_part_may_use_several_tolerances_at_once(part):
    assert judged(wide(), scan(part))[0].reason == ""


@pytest.mark.parametrize(
    ("part", "flaws", "reason"),
    [
        (PLATE.resized(thicker_mm=0.3), [], "too high"),
        (PLATE.resized(thicker_mm=-0.3), [], "too low"),
        (PLATE.resized(thicker_mm=-0.4, bow_mm=0.3), [], "too low"),
        (LOW_PIN.resized(thicker_mm=0.6), [], "too high"),
        (replace(PLATE, width_mm=34.8).resized(longer_mm=1), [], "too wide"),
        (PLATE.without("slot_1").adding(SLOT_ENDS[0]).adding(SLOT_ENDS[1]), [], "slot_1"),
        (PLATE, [Flaw((18.7, 8, 7), 3.5, -1.5)], "pin_1"),
        (LOW_PIN, [Flaw((17, 8, 6.4), 3, -0.5)], "pin_1"),
        (PLATE, [Flaw((-14.3, 9, 3), 3, -0.8)], "hole_1"),
        (PLATE, [Flaw((25.5, -5, 3), 3, -0.8)], "dent"),
    ],
    ids=["thick", "thin", "thin and bowed", "thick under a low pin", "wide", "swarf", "chip", "top", "rim", "end"],
)
def test_what_no_tolerance_explains_is_still_rejected(part, flaws, reason):
    (result,) = judged(wide(), scan(part, flaws=flaws))
    assert result.verdict == "reject"
    assert reason in result.reason


def test_a_stated_height_lets_the_part_be_thicker():
    bank = apply_spec(taught(), parse_spec("[features.part]\nheight = { tolerance_mm = 0.6 }"))
    within, beyond = judged(bank, *(scan(PLATE.resized(thicker_mm=mm)) for mm in (0.45, 0.75)))
    assert (within.reason, beyond.reason[:11]) == ("", "part is 0.7")


def test_a_low_boss_may_use_its_height_tolerance():
    parts = [BOSSED.changed("boss", height_mm=mm) for mm in (0.9, 1.1, 1.9, 2.1)]
    assert [each.reason for each in judged(with_heights_stated(9), *map(scan, parts))] == [""] * 4


def test_a_screw_rises_and_sinks_with_its_washer():
    parts = [BOSSED.changed("washer", height_mm=1.5 + mm).changed("screw", height_mm=3 + mm) for mm in (-0.5, 0.5)]
    assert [each.reason for each in judged(with_heights_stated(11), *map(scan, parts))] == [""] * 2


@pytest.mark.parametrize(("name", "length_mm", "width_mm"), [("boss", 10.8, 7.6), ("washer", 12.5, 9.4)])
def test_a_height_excuses_no_outline(name, length_mm, width_mm):
    oval = BOSSED.changed("boss", height_mm=0.9).changed(name, length_mm=length_mm, width_mm=width_mm)
    (result,) = judged(with_heights_stated(9), scan(oval))
    assert "at an edge" in result.reason or "moved" in result.reason


def test_a_zones_depth_excuses_no_notch():
    bank = apply_spec(taught(), parse_spec("[zones.rough]\nbox_mm = [-30, -20, -1, 30, 20, 9]\ndefect_depth_mm = 1.5"))
    notched = PLATE.adding(Feature(26, -4, 1.6, 8, name="notch", kind="notch", roundness=0.0))
    assert "material missing at an edge" in judged(bank, scan(notched))[0].reason


@pytest.mark.parametrize("depth_mm", [-0.8, -1.2])
def test_a_chip_does_not_hide_behind_its_own_step(depth_mm):
    (result,) = judged(bossed(), scan(BOSSED, flaws=[Flaw((17.3, -8, 4.5), 2, depth_mm)]))
    assert result.reason.startswith("dent")


@pytest.mark.parametrize(
    ("part", "nick"),
    [
        (PLATE.changed("hole_1", x_mm=-17.1), Feature(-20.1, 9, 3, 2.4, name="nick", kind="notch", roundness=0.0)),
        (PLATE.resized(longer_mm=1.05), Feature(26.5, -4, 2.4, 4, name="chip", kind="notch", roundness=0.0)),
    ],
    ids=["moved hole", "longer part"],
)
def test_an_edge_that_uses_its_tolerance_hides_no_flaw(part, nick):
    good, *nicked = judged(wide(), scan(part), *(scan(part.adding(nick), seed) for seed in range(100, 103)))
    assert good.reason == ""
    assert ["material missing" in each.reason for each in nicked] == [True] * 3


def test_what_is_seen_past_a_low_pins_rim_is_no_dent():
    scans = [scan(PLATE.changed("pin_1", height_mm=3.3), seed) for seed in (107, 115, 141)]  # poses that show it
    assert [each.reason for each in judged(wide(), *scans)] == [""] * 3
