import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.measure.plates import BELT, PLATE, SETTINGS, good_scans, judged, scan, taught
from trt3dad import Bank, add_scans, add_to_kit, apply_spec, calibrate, reset_limits
from trt3dad.calib.spec_file import format_spec, parse_spec
from trt3dad.errors import KitError, SpecError
from trt3dad.runtime.measure.gauge import Gauge
from trt3dad.sim.flaws import Flaw
from trt3dad.sim.machined import Feature, MachinedPart

DRAWING = """[features.part]
length = { nominal_mm = 52, tolerance_mm = 1.5 }
flatness = { tolerance_mm = 0.6 }
[features.dowel]
kind = "hole"
at_mm = [-18, 9, 3]
position = { tolerance_mm = 1.2 }
[features.pin_1]
height = { nominal_mm = 4, tolerance_mm = 0.5 }
[zones.rough]
box_mm = [0, -16, 0, 25, 0, 6]
defect_depth_mm = 0.8
"""
SERIAL = "[zones.serial]\nbox_mm = [3, -14, 0, 22, -2, 6]\nignore = true\n"


@cache
def specified():
    return apply_spec(taught(), parse_spec(DRAWING))


def engraved(seed):
    places = np.random.default_rng(seed).uniform((7, -9), (18, -7), (4, 2))
    return [Flaw((x, y, 3), 1.5, -0.8, (0, 2, 0)) for x, y in places]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (
            lambda share: scan(PLATE.changed("hole_1", x_mm=-18 + 1.2 * share)),
            r"dowel is 1\.\d+ mm out of position \(limit 1\.2\)",
        ),
        (
            lambda share: scan(PLATE.changed("pin_1", height_mm=4 - 0.5 * share)),
            r"pin_1 is 0\.6\d mm too low \(limit 0\.5\)",
        ),
        (lambda share: scan(PLATE.resized(longer_mm=1.5 * share)), r"part is \S+ mm too long"),
        (lambda share: scan(PLATE.resized(bow_mm=0.6 * share)), r"part is \S+ mm out of flat"),
        (lambda share: scan(flaws=[Flaw((12, -8, 3), 8, -0.8 * share)]), "dent"),
    ],
    ids=["position", "height", "length", "flatness", "zone"],
)
def test_a_stated_tolerance_decides_though_no_good_part_lay_so_far_out(make, reason):
    within, beyond = judged(specified(), make(0.7), make(1.3))
    assert (judged(taught(), make(0.7))[0].verdict, within.verdict, within.reason) == ("reject", "pass", "")
    assert re.match(reason, beyond.reason)


def test_what_is_not_stated_stays_as_tight_as_it_was():
    dents = [scan(flaws=[Flaw((x, y, 3), 5, -0.4)]) for x, y in ((5, 8), (-11, 5))]
    larger = scan(PLATE.changed("hole_1", diameter_mm=7))
    assert [result.verdict for result in judged(specified(), *dents, larger)] == ["reject"] * 3


def test_a_printed_specification_states_only_what_was_edited_however_old_it_is():
    printed = format_spec(taught().drawing)
    edited = re.sub(r"(flatness = \{tolerance_mm = )[\d.]+", r"\g<1>0.4", printed).replace("hole_2", '"Bohrung Ø4"')
    bank = apply_spec(reset_limits(specified(), good_scans(count=2, first_seed=20)), parse_spec(edited))
    bank = apply_spec(bank, parse_spec(format_spec(bank.drawing)))
    stated = [
        (name, key) for name, each in bank.drawing.callouts.items() for key in each.limits if each.limits[key].stated
    ]
    assert stated == [("part", "flatness")]
    assert judged(bank, scan(PLATE.without("hole_2")))[0].reason == "Bohrung Ø4 missing"


@pytest.mark.parametrize(
    ("right", "slip", "message"),
    [
        ("[-18, 9, 3]", "[18, -9, 3]", "line 6: dowel: the good scans show no hole at .* the nearest is at"),
        ("pin_1", "pin_2", "line 8: no feature is called pin_2"),
        ("position", "height", "line 7: a hole has no height; use diameter, position"),
        ("[0, -16, 0, 25, 0, 6]", "[0, -16, 330, 25, 0, 340]", "line 11: the zone rough lies off the part"),
        (
            "[0, -16, 0, 25, 0, 6]\ndefect_depth_mm = 0.8",
            "[-99, -99, 0, 99, 99, 9]\nignore = true",
            "line 11: .* shrink",
        ),
        ("position", "depth", "line 7: dowel.depth is unknown; use "),
    ],
)
def test_an_entry_that_does_not_suit_the_part_gets_its_line(right, slip, message):
    with pytest.raises(SpecError, match=message):
        apply_spec(taught(), parse_spec(DRAWING.replace(right, slip)))


def test_tolerances_that_good_parts_would_break_are_warned_of_until_they_are_mended():
    tight = apply_spec(taught(), parse_spec(DRAWING.replace("= 1.2", "= 0.03").replace("= 52", "= 55")))
    broken, shaky = tight.report.warnings[len(taught().report.warnings) :]
    assert "part.length is 3" in broken
    assert "cannot hold a tolerance of 0.03 mm on dowel.position" in shaky
    assert apply_spec(tight, parse_spec(DRAWING)).report.warnings == taught().report.warnings


@pytest.mark.parametrize("entry", ["diameter = { nominal_mm = 8 }", "at_mm = [-16, 9, 3]"])
def test_a_stated_nominal_widens_no_learned_tolerance(entry):
    bank = apply_spec(taught(), parse_spec(f"[features.hole_1]\n{entry}"))
    old, new = (
        [limit.tolerance_mm for limit in each.drawing.callouts["hole_1"].limits.values()] for each in (taught(), bank)
    )
    assert new == old
    assert "from its nominal" in bank.report.warnings[-1]


def test_a_far_off_nominal_is_warned_of_beside_a_tolerance_that_is_too_tight():
    bank = apply_spec(taught(), parse_spec("[features.hole_1]\ndiameter = { nominal_mm = 60, tolerance_mm = 0.02 }"))
    assert "54 mm from its nominal" in bank.report.warnings[-2]


@pytest.mark.parametrize("key", ["diameter", "position"])
def test_a_tolerance_is_stated_though_another_dimension_has_learned_the_same(key):
    tolerance_mm = taught().drawing.callouts["part"].limits["flatness"].tolerance_mm
    bank = apply_spec(taught(), parse_spec(f"[features.hole_1]\n{key} = {{ tolerance_mm = {tolerance_mm} }}"))
    limit = bank.drawing.callouts["hole_1"].limits[key]
    assert (limit.stated, limit.tolerance_mm) == (True, tolerance_mm)


def test_a_tolerance_is_stated_though_another_dimension_once_learned_the_same():
    former_mm = taught().drawing.callouts["hole_2"].limits["position"].tolerance_mm
    later = reset_limits(taught(), good_scans(count=2, first_seed=20))
    bank = apply_spec(later, parse_spec(f"[features.part]\nflatness = {{ tolerance_mm = {former_mm} }}"))
    limit = bank.drawing.callouts["part"].limits["flatness"]
    assert (limit.stated, limit.tolerance_mm) == (True, former_mm)


def test_zones_may_not_ignore_the_whole_part_between_them():
    halves = {"left": [-30, -20, 2, 1, 20, 9], "right": [0, -20, 2, 30, 20, 9]}
    zones = "".join(f"[zones.{name}]\nbox_mm = {box_mm}\nignore = true\n" for name, box_mm in halves.items())
    with pytest.raises(SpecError, match="line 5: the zones ignore over 90% of the part"):
        apply_spec(taught(), parse_spec(zones))


@pytest.mark.slow
def test_what_is_ignored_is_not_covered():
    bank = apply_spec(taught(), parse_spec("[zones.right]\nbox_mm = [0, -20, -1, 30, 20, 9]\nignore = true"))
    (everything,), (half,) = judged(taught(), scan()), judged(bank, scan())
    assert half.coverage == pytest.approx(everything.coverage / 2, abs=0.05)


@pytest.mark.slow
def test_a_part_in_another_pose_never_passes_with_a_stated_number_unmeasured():
    lying = MachinedPart(44.0, 28.0, 12.0, 0.0, (Feature(10, 4, 7, 7, name="hole_1", kind="hole"),))
    standing, settings = MachinedPart(44.0, 12.0, 28.0, 0.0), SETTINGS.changed(shape={"resting_poses": 2})
    bank = calibrate(good_scans(lying, 4) + good_scans(standing, 3), background=BELT, settings=settings)
    assert judged(bank, scan(standing))[0].verdict == "pass"
    for entry in ("tolerance_mm = 0.5", "nominal_mm = 7"):
        stated = apply_spec(bank, parse_spec(f"[features.hole_1]\ndiameter = {{ {entry} }}"))
        seen, unseen = judged(stated, scan(lying), scan(standing))
        assert (seen.verdict, unseen.verdict) == ("pass", "invalid")
        assert unseen.reason.startswith("hole_1.diameter could not be measured")


def test_a_stated_position_is_not_measured_without_one_of_the_parts_ends(monkeypatch):
    def blinded(gauge, specimen, read=Gauge.__call__):
        reading = read(gauge, specimen)
        reading.side_edges[0] = np.nan
        return reading

    bank = specified()
    monkeypatch.setattr(Gauge, "__call__", blinded)
    (result,) = judged(bank, scan())
    assert (result.verdict, result.measurements["dowel.position"].value_mm) == ("invalid", None)


@pytest.mark.slow
def test_a_serial_number_is_ignored_at_either_end_of_a_symmetric_part():
    part = replace(PLATE, features=tuple(Feature(x, x / 2, 5, 5, name=str(x), kind="hole") for x in (-20, 20)))
    bank = calibrate(good_scans(part), background=BELT, settings=SETTINGS, spec=parse_spec(SERIAL))
    marked = [scan(part, seed, engraved(seed), yaw=0.8 * seed) for seed in range(100, 108)]
    twice = scan(part, flaws=[*engraved(0), Flaw((-12, 8, 3), 5, -0.5)])
    assert [result.verdict for result in judged(bank, *marked, twice)] == ["pass"] * 8 + ["reject"]


@pytest.mark.slow
def test_the_good_parts_own_serial_numbers_loosen_no_limit():
    good = [scan(PLATE, seed, engraved(seed), yaw=1.3 * seed + 0.2) for seed in range(5)]
    bank = calibrate(good, background=BELT, settings=SETTINGS, spec=parse_spec(SERIAL))
    results = judged(bank, scan(flaws=engraved(9)), scan(flaws=[*engraved(9), Flaw((5, 8, 3), 5, -0.3)]))
    assert [result.verdict for result in results] == ["pass", "reject"]
    assert len(bank.references) == 5


@pytest.mark.slow
def test_no_change_to_a_bank_may_let_a_part_of_its_kit_pass(tmp_path):
    moved, dented = scan(PLATE.changed("hole_1", x_mm=-17.1)), scan(flaws=[Flaw((5, 8, 3), 6, -0.4)])
    add_to_kit(taught(), [moved, dented, moved], names=["moved", "dented", "again"]).save(tmp_path / "a.bank")
    bank = Bank.load(tmp_path / "a.bank")
    assert [part.name for part in reset_limits(bank, good_scans(count=1, first_seed=20)).kit] == ["moved", "dented"]
    with pytest.raises(KitError, match="known bad part moved pass"):
        apply_spec(bank, parse_spec(DRAWING))
    with pytest.raises(KitError, match="known bad part dented pass"):
        add_scans(bank, [], settings=SETTINGS.changed(shape={"defect_depth_mm": 1.0}))
    with pytest.raises(KitError, match="the bank passes the bad part scan 1"):
        add_to_kit(bank, [scan()])
