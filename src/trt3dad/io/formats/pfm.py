"""PFM: depths or heights in one float channel, through Pillow."""

from typing import IO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from trt3dad.errors import ScanError
from trt3dad.io.formats import Stored, UnscaledImage
from trt3dad.io.formats.reading import bytes_left, check_count, cut_short


def read(file: IO[bytes]) -> Stored:
    size_bytes = bytes_left(file)
    if file.read(2) != b"Pf":
        raise ScanError("it is not a PFM of one channel; save x, y and z as a float TIFF, EXR or NPY")
    file.seek(0)
    image = PpmImageFile(file)
    check_count(pixels := image.width * image.height, "pixels")
    if 4 * pixels > size_bytes:
        raise cut_short(pixels, None, "pixels")
    return UnscaledImage(np.array(image, np.float32))
