"""The picture of a drawing: the part from above, with its features' names, its zones and its axes."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.files import FileKind, check_output, replacing
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.runtime.measure.spec import PART

PICTURE_FILE = FileKind("a part's picture", rb"trt3dad drawing")
_PART_PIXELS, _MARGIN_PIXELS, _EM = 1000, 100, 17
_BACKGROUND, _LOW, _HIGH = (16, 19, 25), (104, 116, 136), (206, 214, 226)
_TEXT, _ZONE = (236, 239, 244), (220, 140, 255)
_KIND_COLOURS = {"hole": (90, 200, 255), "slot": (90, 230, 170), "pin": (255, 190, 70)}


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    T_drawing_picture: Array
    """From (column, row, height in mm) to the part's frame."""
    heights_mm: tuple[float, float]
    """A range that holds the whole part."""

    def pixels(self, points_mm: Array) -> Array:
        """The (column, row) of points of the part's frame."""
        return apply(np.linalg.inv(self.T_drawing_picture), np.asarray(points_mm, float))[..., :2]

    def box_mm(self, column0: float, row0: float, column1: float, row1: float) -> tuple[float, ...]:
        """The zone under a rectangle of the picture."""
        corners = np.array(list(itertools.product((column0, column1), (row0, row1), self.heights_mm)), float)
        corners_mm = apply(self.T_drawing_picture, corners).round(2)
        return (*corners_mm.min(axis=0).tolist(), *corners_mm.max(axis=0).tolist())

    def save(self, path: Path) -> None:
        check_output(path, PICTURE_FILE)
        mark = PngImagePlugin.PngInfo()
        mark.add_text("Software", PICTURE_FILE.mark.decode())
        try:
            with replacing(path) as scratch:
                self.image.save(scratch, "PNG", pnginfo=mark)
        except OSError as error:
            raise Trt3dadError(f"cannot write {path}: {error.strerror}; choose another folder") from error


def draw_part(drawing: Drawing, labels: bool = True) -> Picture:
    view = drawing.survey.top_view
    rows, columns = view.heights_mm.shape
    zoom = _PART_PIXELS / max(rows, columns)
    part = _shaded(view.heights_mm[::-1], view.cell_mm).resize((round(columns * zoom), round(rows * zoom)))
    image = Image.new("RGB", (part.width + 2 * _MARGIN_PIXELS, part.height + 2 * _MARGIN_PIXELS), _BACKGROUND)
    image.paste(part, (_MARGIN_PIXELS, _MARGIN_PIXELS))
    T_plan_picture = np.diag([columns * view.cell_mm / part.width, -rows * view.cell_mm / part.height, 1, 1])
    top_left = view.places(np.array(rows - 0.5), np.array(-0.5))
    T_plan_picture[:2, 3] = (top_left.real, top_left.imag) - _MARGIN_PIXELS * T_plan_picture.diagonal()[:2]
    top_mm = float(np.nanmax(view.heights_mm))
    spare_mm = 5 * drawing.survey.pixel_mm
    heights_mm = (min(0.0, float(np.nanmin(view.heights_mm))) - spare_mm, top_mm + spare_mm)
    picture = Picture(image, drawing.survey.T_drawing_plan @ T_plan_picture, heights_mm)
    if labels:
        _annotate(picture, drawing)
    return picture


def _shaded(heights_mm: Array, cell_mm: float) -> Image.Image:
    """Lighter where higher, and lit from the top left."""
    low_mm, high_mm = min(0.0, np.nanmin(heights_mm)), np.nanmax(heights_mm)
    filled_mm = np.nan_to_num(heights_mm, nan=low_mm)
    down, right = np.gradient(filled_mm, cell_mm)
    light = 1 + 0.3 * np.tanh((down + right) / 3) - 0.2 * np.tanh(np.hypot(down, right) / 3)
    share = ((filled_mm - low_mm) / max(high_mm - low_mm, cell_mm))[..., None]
    colours = (_LOW + share * np.subtract(_HIGH, _LOW)) * light[..., None]
    return Image.fromarray(
        np.where(np.isnan(heights_mm)[..., None], _BACKGROUND, colours).clip(0, 255).astype(np.uint8)
    )


def _annotate(picture: Picture, drawing: Drawing) -> None:
    draw, font = ImageDraw.Draw(picture.image), ImageFont.load_default(_EM)
    outlines: list[tuple[str, tuple[int, int, int], Array]] = []
    for name in drawing.callouts:
        if name != PART:
            feature = drawing.feature(name)
            places = feature.outline()[0]
            if feature.square_ends:
                corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j]) / 2
                sized = corners.real * feature.length_mm + 1j * corners.imag * feature.width_mm
                places = feature.centre + sized * np.exp(1j * feature.angle_rad)
            places = places[np.argsort(np.angle(places - feature.centre))]
            plan_mm = np.column_stack([places.real, places.imag, np.zeros(len(places))])
            outline = picture.pixels(apply(drawing.survey.T_drawing_plan, plan_mm))
            outlines.append((name, _KIND_COLOURS[feature.kind], outline))
    for name, zone in drawing.zones.items():
        corners = picture.pixels(np.array(list(itertools.product(*np.reshape(zone.box_mm, (2, 3)).T))))
        (left, top), (right, bottom) = np.clip([corners.min(axis=0), corners.max(axis=0)], 0, picture.image.size)
        outlines.append((name, _ZONE, np.array([[left, top], [right, top], [right, bottom], [left, bottom]])))
    _draw_axes(draw, font, picture)
    taken = [np.concatenate([each.min(axis=0), each.max(axis=0)]) for *_, each in outlines]
    for _, colour, outline in outlines:
        draw.line([*map(tuple, outline), tuple(outline[0])], colour, 2)
    for name, colour, outline in outlines:
        box = _free_place(outline, np.array([draw.textlength(name, font) + 10, _EM + 6]), taken, picture.image.size)
        taken.append(box)
        draw.rounded_rectangle(box.tolist(), 4, _BACKGROUND, colour)
        draw.text(((box[:2] + box[2:]) / 2).tolist(), name, colour, font, "mm")
    sizes = drawing.callouts[PART].limits if PART in drawing.callouts else {}
    words = [f"{key} {limit.nominal_mm:.2f} mm" for key, limit in sizes.items() if limit.nominal_mm]
    draw.text((_MARGIN_PIXELS, _MARGIN_PIXELS / 3), "    ".join([PART, *words]), _TEXT, font, "lm")


def _free_place(outline: Array, size: Array, taken: list[Array], image_size: tuple[int, int]) -> Array:
    """The box for a label that touches its outline, and covers the least of the smaller things near it."""
    middle = outline.mean(axis=0)
    turns = np.exp(1j * np.pi * np.array([-2, 2, 0, 4, -1, -3, 1, 3]) / 4)
    directions = np.column_stack([turns.real, turns.imag])
    touching = middle + directions * ((outline - middle) @ directions.T).max(axis=0)[:, None]
    corners = np.clip(touching + np.sign(directions.round(3)) * (size / 2 + 3) - size / 2, 0, image_size - size)
    boxes, others = np.hstack([corners, corners + size])[:, None], np.array(taken)
    overlap = np.minimum(boxes[..., 2:], others[:, 2:]) - np.maximum(boxes[..., :2], others[:, :2])
    shares = overlap.clip(0).prod(axis=-1) / (others[:, 2:] - others[:, :2] + 1).prod(axis=-1)
    return np.asarray(boxes[shares.sum(axis=1).round(2).argmin(), 0])


def _draw_axes(draw: ImageDraw.ImageDraw, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, picture: Picture) -> None:
    """A scale along the lower and left margins, for each that runs along an axis of the part's frame."""
    width, height = picture.image.size
    for along, length in enumerate((width, height)):
        direction = picture.T_drawing_picture[:3, along]
        axis = int(np.abs(direction).argmax())
        start_mm, mm_per_pixel = picture.T_drawing_picture[axis, 3], direction[axis]
        if abs(mm_per_pixel) < 0.999 * np.linalg.norm(direction):
            continue
        rough_mm = 60 * abs(mm_per_pixel)
        step_mm = min(s for s in 10 ** np.floor(np.log10(rough_mm)) * np.array([1, 2, 5, 10]) if s >= rough_mm)
        low_mm, high_mm = sorted(
            start_mm + mm_per_pixel * np.array([0.8 * _MARGIN_PIXELS, length - 0.8 * _MARGIN_PIXELS])
        )
        for value_mm in np.arange(np.ceil(low_mm / step_mm), high_mm / step_mm) * step_mm:
            at, text = (value_mm - start_mm) / mm_per_pixel, f"{round(value_mm, 6) + 0.0:g}"
            if along:
                draw.line([(52, at), (60, at)], _LOW, 2)
                draw.text((48, at), text, _HIGH, font, "rm")
            else:
                draw.line([(at, height - 60), (at, height - 52)], _LOW, 2)
                draw.text((at, height - 48), text, _HIGH, font, "mt")
        draw.text((10, 60) if along else (width - 66, height - 48), f"{'xyz'[axis]}, mm", _TEXT, font, "lt")
