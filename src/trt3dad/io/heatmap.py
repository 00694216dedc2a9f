"""The picture of a result: the part, shaded and coloured by score, with its defects ringed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from trt3dad.io.relief import Relief, cloud_relief, image_relief
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.result import PartResult, Result
from trt3dad.runtime.scan import PointCloud, Scan, Unit

# Cool up to the limit and warm beyond it, with a step between: the two read apart with any colour vision.
_STOPS = {
    0.0: (62, 122, 204),
    0.45: (72, 170, 212),
    0.75: (132, 212, 200),
    1.0: (226, 238, 170),
    1.001: (255, 176, 48),
    1.4: (250, 88, 44),
    2.0: (222, 24, 72),
}
_TOP_SCORE = 2.0
_STEPS = 254
_NOT_JUDGED = (168, 172, 180)
_RAMP = [np.interp(np.linspace(0, _TOP_SCORE, _STEPS + 1), list(_STOPS), rgb) for rgb in np.array([*_STOPS.values()]).T]
_PALETTE = np.vstack([np.transpose(_RAMP), _NOT_JUDGED]).astype(np.uint8)
_BACKGROUND, _TEXT, _FAINT_TEXT = (16, 19, 25), (236, 239, 244), (150, 158, 172)
_VERDICT_COLOURS = {"pass": (52, 199, 128), "reject": (250, 88, 76), "empty": _NOT_JUDGED, "invalid": (255, 176, 48)}
_MAX_LABELS = 8
_BAR = 3.2  # the height of the title and of the legend, in ems


class _Mark(NamedTuple):
    center_mm: Array
    radius_mm: float
    label: str


class _Ring(NamedTuple):
    x: int
    y: int
    radius: int
    colour: tuple[int, int, int]
    label: str


def render_heatmap(
    scan: Scan,
    result: Result,
    unit: Unit,
    size: tuple[int, int] = (960, 720),
    *,
    sensor_side: int | None = None,
    parts: Sequence[PartResult] = (),
) -> Image.Image:
    """Colours are fixed to the limit, so pictures of different scans compare.

    `unit` and `sensor_side` are the bank's scene's. `parts` are numbered, where the scan holds several.
    """
    em = min(max(round(min(size[0] / 56, size[1] / 40)), 9), 20)
    top = round(_BAR * em)
    view_size = (size[0], max(size[1] - 2 * top, 1))
    scores, aspect = point_scores(scan, result), view_size[0] / view_size[1]
    picture = _legend(size, em).copy()
    with np.errstate(all="ignore"):
        marks = _marks(scan, result, scores, unit)
        marks_mm = np.array([mark.center_mm for mark in marks]).reshape(-1, 3)
        # A part that was not judged has no scores to bring it into the picture.
        corners_mm = [np.add(part.center_mm, np.multiply(part.size_mm, end)) for part in parts for end in (-0.5, 0.5)]
        marks_mm = np.vstack([marks_mm, *corners_mm])
        if isinstance(scan, PointCloud):
            side = sensor_side or (-1 if parts else None)
            relief = cloud_relief(scan.points.reshape(-1, 3), scan.mm_per_unit(unit), scores, marks_mm, aspect, side)
        else:
            relief = image_relief(scan, scores, marks_mm, aspect, max(size[0] // 2, 500))
        if relief:
            # Scores within the limit would look like a pass on a part that failed as a whole, as by matching no pose.
            shows_why = result.verdict == "pass" or marks or parts
            view = _paint(relief if shows_why else replace(relief, scores=relief.scores * np.nan), view_size)
            _draw_numbers(view, relief, parts, em)
            _draw_rings(view, _place_rings(view_size, relief, marks, em), em)
            picture.paste(view, (0, top))
            _draw_scale(picture, relief.mm_per_width / size[0], em)
    _draw_title(picture, result, em)
    return picture


def point_scores(scan: Scan, result: Result) -> Array:
    """One float32 for each point or pixel, NaN where it was not judged."""
    if result.point_scores is None:
        return np.full(len(scan), np.nan, np.float32)
    return np.asarray(result.point_scores, np.float32).ravel()


def score_colours(scores: Array) -> Array:
    steps = np.ceil(scores.clip(0, _TOP_SCORE) * (_STEPS / _TOP_SCORE))  # so that just over the limit looks over it
    return _PALETTE.take(np.where(np.isnan(steps), _STEPS + 1, steps).astype(np.uint8), axis=0)


def _marks(scan: Scan, result: Result, scores: Array, unit: Unit) -> list[_Mark]:
    marks = []
    for defect in result.defects:
        amount = f"{defect.area_mm2:,.0f} sq mm" if defect.kind == "missing" else f"{abs(defect.depth_mm):.2f} mm"
        label = f"{defect.kind} {amount}" if defect.name in ("", defect.kind) else defect.name
        marks.append(_Mark(np.array(defect.center_mm), math.sqrt(defect.area_mm2 / math.pi), label))
    if marks or result.verdict != "reject" or not (scores > 1).any():
        return marks
    worst = int(np.nanargmax(scores))
    return [_Mark(scan.points_mm(unit)[worst], 0, f"score {scores[worst]:.2f}")]


def _paint(relief: Relief, size: tuple[int, int]) -> Image.Image:
    light = np.nan_to_num(relief.light)[..., None]
    colours = (score_colours(relief.scores) * light).clip(0, 255).astype(np.uint8)
    surface = Image.fromarray(colours).resize(size, Image.Resampling.BILINEAR)
    cover = Image.fromarray((relief.cover * 255).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    outline = cover.point(np.interp(np.arange(256), (130, 190), (0, 255)).astype(int).tolist())
    return Image.composite(surface, Image.new("RGB", size, _BACKGROUND), outline)


def _place_rings(size: tuple[int, int], relief: Relief, marks: list[_Mark], em: int) -> list[_Ring]:
    """A mark whose ring would cross an earlier one gets no label."""
    (width, height), rings = size, list[_Ring]()
    for mark in marks:
        across, down, in_sight = relief.locate(mark.center_mm)
        x, y = across * width, down * height
        radius = min(1.3 * mark.radius_mm / relief.mm_per_width * width + 0.9 * em, height / 3)
        apart = all(math.dist((x, y), ring[:2]) > ring.radius + radius for ring in rings)
        if 0 <= x <= width and 0 <= y <= height:
            colour, label = (_TEXT, mark.label) if in_sight else (_FAINT_TEXT, f"{mark.label}, far side")
            rings.append(_Ring(round(x), round(y), round(radius), colour, label * (apart and len(rings) < _MAX_LABELS)))
    return rings


def _draw_numbers(view: Image.Image, relief: Relief, parts: Sequence[PartResult], em: int) -> None:
    """Each part's number, in its verdict's colour, at its left."""
    draw, font = ImageDraw.Draw(view), _font(em)
    for part in parts:
        across, down, _ = relief.locate(np.array(part.center_mm))
        half = font.getlength(str(part.part)) / 2 + 0.4 * em
        x, y = max((across - part.size_mm[0] / 2 / relief.mm_per_width) * view.width, half), down * view.height
        draw.rounded_rectangle(
            (x - half, y - 0.7 * em, x + half, y + 0.7 * em), em // 3, _VERDICT_COLOURS[part.verdict]
        )
        draw.text((x, y), str(part.part), _BACKGROUND, font, "mm")


def _draw_rings(view: Image.Image, rings: list[_Ring], em: int) -> None:
    for ring in rings:
        for colour, thickness in ((_BACKGROUND, 0.3 * em), (ring.colour, 0.14 * em)):
            mask = _ring_mask(ring.radius, thickness)
            view.paste(colour, (ring.x - mask.width // 2, ring.y - mask.height // 2), mask)
    draw, font = ImageDraw.Draw(view), _font(em)
    placed: list[tuple[float, float, float]] = []
    for ring in (ring for ring in rings if ring.label):
        half = font.getlength(ring.label) / 2 + 0.5 * em
        x = min(max(ring.x, half), view.width - half)
        for y in (ring.y + side * (ring.radius + gap * em) for gap in (1.2, 3.0, -1.2) for side in (-1, 1)):
            clear = all(abs(y - at_y) > 1.7 * em or abs(x - at_x) > half + at_half for at_x, at_y, at_half in placed)
            if clear and em < y < view.height - em:
                draw.rounded_rectangle((x - half, y - 0.8 * em, x + half, y + 0.8 * em), em // 3, ring.colour)
                draw.text((x, y), ring.label, _BACKGROUND, font, "mm")
                placed.append((x, y, half))
                break


def _ring_mask(radius: int, thickness: float) -> Image.Image:
    """Pillow's own ellipses have jagged edges."""
    offsets = np.arange(-radius - math.ceil(thickness), radius + math.ceil(thickness) + 1, dtype=np.float32)
    distance = np.abs(np.hypot(offsets, offsets[:, None]) - radius)
    return Image.fromarray(((thickness / 2 + 0.5 - distance).clip(0, 1) * 255).astype(np.uint8))


def _draw_title(picture: Image.Image, result: Result, em: int) -> None:
    draw, font, y = ImageDraw.Draw(picture), _font(em), _BAR * em / 2
    verdict, score = result.verdict.upper(), "" if result.score is None else f"score {result.score:.2f}"
    right = 2.6 * em + font.getlength(verdict)
    draw.rounded_rectangle((em, y - 0.9 * em, right, y + 0.9 * em), em // 3, _VERDICT_COLOURS[result.verdict])
    draw.text(((em + right) / 2, y), verdict, _BACKGROUND, font, "mm")
    draw.text((picture.width - em, y), score, _TEXT, font, "rm")
    # Pillow's own font has little beyond ASCII.
    reason = " ".join(result.reason[:200].replace("mm²", "sq mm").replace("×", "x").split())
    room = picture.width - right - font.getlength(score) - 3.5 * em
    if (length := font.getlength(reason)) > room:
        reason = reason[: max(int(len(reason) * room / length) - 3, 0)] + "..."
    draw.text((right + 0.8 * em, y), reason, _TEXT, font, "lm")


def _draw_scale(picture: Image.Image, mm_per_pixel: float, em: int) -> None:
    if not 0 < mm_per_pixel < math.inf:
        return
    longest_mm = 9 * em * mm_per_pixel
    decade = 10 ** math.floor(math.log10(longest_mm))
    length_mm = max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= longest_mm)
    draw, right, y = ImageDraw.Draw(picture), picture.width - em, picture.height - 2.15 * em
    left = right - length_mm / mm_per_pixel
    draw.line([(left, y - 0.3 * em), (left, y), (right, y), (right, y - 0.3 * em)], _FAINT_TEXT, max(em // 10, 1))
    draw.text(((left + right) / 2, y + 1.1 * em), f"{length_mm:g} mm", _FAINT_TEXT, _font(round(0.9 * em)), "mm")


@lru_cache(maxsize=4)
def _legend(size: tuple[int, int], em: int) -> Image.Image:
    picture = Image.new("RGB", size, _BACKGROUND)
    draw, font = ImageDraw.Draw(picture), _font(round(0.9 * em))
    width, height, y = min(18 * em, size[0] // 3), round(0.7 * em), size[1] - round(2.6 * em)
    picture.paste(Image.fromarray(score_colours(np.tile(np.linspace(0, _TOP_SCORE, width), (height, 1)))), (em, y))
    draw.line([(em + width // 2, y - 0.25 * em), (em + width // 2, y + height + 0.2 * em)], _TEXT, max(em // 8, 1))
    for share, text, anchor in ((0, "0", "lm"), (0.5, "limit", "mm"), (1, "2 x limit", "rm")):
        draw.text((em + share * width, y + 1.55 * em), text, _TEXT if share == 0.5 else _FAINT_TEXT, font, anchor)
    left = width + 3 * em
    draw.rectangle((left, y, left + height, y + height - 1), tuple(value * 2 // 3 for value in _NOT_JUDGED))
    draw.text((left + 1.2 * em, y + height / 2), "not judged", _FAINT_TEXT, font, "lm")
    return picture


@lru_cache(maxsize=8)
def _font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(pixels)
