"""16-bit PNG of depths or heights, through Pillow."""

from typing import IO

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from trt3dad.errors import ScanError
from trt3dad.io.formats import NotAScanError, UnscaledImage
from trt3dad.io.formats.reading import check_count


def probe(file: IO[bytes]) -> PngImageFile:
    image = PngImageFile(file)
    if not image.mode.startswith("I") and ";16" in str(image.tile[0][3]):
        raise ScanError("it has several 16-bit channels, which may hold a scan; save it as greyscale, or as a TIFF")
    if not image.mode.startswith("I"):
        raise NotAScanError("it is a colour or 8-bit picture; save depth as 16-bit greyscale")
    return image


def read(file: IO[bytes]) -> UnscaledImage:
    image = probe(file)
    check_count(image.width * image.height, "pixels")
    image.verify()  # decoding alone skips the checksums of the pixel data
    file.seek(0)
    return UnscaledImage(np.array(PngImageFile(file), np.uint16))
