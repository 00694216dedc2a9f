"""The routes that show a part type's drawing: its picture, and its specification laid over it."""

import itertools
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel

from trt3dad.io.picture import Picture
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.geometry.frames import apply
from trt3dad.runtime.measure.drawing import Drawing
from trt3dad.serve.banks import Banks
from trt3dad.serve.pictures import PartPictures, as_jpeg

Share = Annotated[float, Query(ge=0, le=1)]
Rectangle = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the picture's width and height."""


class Sheet(BaseModel):
    bank_id: str
    spec: dict[str, Any]
    """The tables of `trt3dad spec`."""
    repeatability_mm: dict[str, float]
    """The standard deviation of each measurement among the good parts."""
    features: dict[str, Rectangle]
    zones: dict[str, Rectangle]


def drawing_routes(banks: Banks, pictures: PartPictures) -> APIRouter:
    router = APIRouter(prefix="/v1/drawing")

    def find(bank: str | None) -> tuple[str, Drawing, Picture]:
        part_type = banks.active if bank is None else banks.find(bank)
        if (drawing := part_type.bank.drawing) is None:
            raise HTTPException(404, f"{part_type.name} has no drawing; calibrate it with the shape check")
        return part_type.bank_id, drawing, pictures.picture(part_type.bank_id, drawing)

    @router.get("")
    def sheet(bank: str | None = None) -> Sheet:
        bank_id, drawing, picture = find(bank)
        placed = {name: callout for name, callout in drawing.callouts.items() if callout.at_mm}
        return Sheet(
            bank_id=bank_id,
            spec=drawing.spec().model_dump(mode="json", exclude_none=True),
            repeatability_mm={
                f"{name}.{dimension}": limit.repeatability_mm
                for name, callout in drawing.callouts.items()
                for dimension, limit in callout.limits.items()
            },
            features={name: _around(picture, _outline_mm(drawing, name)) for name in placed},
            zones={name: _around(picture, _corners_mm(zone.box_mm)) for name, zone in drawing.zones.items()},
        )

    @router.get("/picture.jpg", response_class=Response)
    def picture(bank: str | None = None) -> Response:
        return Response(as_jpeg(find(bank)[2].image), media_type="image/jpeg")

    @router.get("/box")
    def box(left: Share, top: Share, right: Share, bottom: Share, bank: str | None = None) -> list[float]:
        """The `box_mm` of a zone under this rectangle of the picture."""
        picture = find(bank)[2]
        return list(picture.box_mm(*np.multiply([left, top, right, bottom], picture.image.size * 2).tolist()))

    return router


def _outline_mm(drawing: Drawing, name: str) -> Array:
    places = drawing.feature(name).outline()[0]
    return apply(drawing.survey.T_drawing_plan, np.column_stack([places.real, places.imag, np.zeros(len(places))]))


def _corners_mm(box_mm: tuple[float, ...]) -> Array:
    return np.array(list(itertools.product(*np.reshape(box_mm, (2, 3)).T)))


def _around(picture: Picture, points_mm: Array) -> Rectangle:
    shares = (picture.pixels(points_mm) / picture.image.size).clip(0, 1)
    left, top, right, bottom = np.r_[shares.min(axis=0), shares.max(axis=0)].tolist()
    return left, top, right, bottom
