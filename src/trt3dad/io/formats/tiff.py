"""TIFF: depths or heights in one channel, or x, y and z in three. Through tifffile, and Pillow for some codecs."""

import logging
from typing import IO

import numpy as np
import tifffile
from PIL.TiffImagePlugin import TiffImageFile

from trt3dad.errors import ScanError
from trt3dad.io.formats import NotAScanError, Stored
from trt3dad.io.formats.npy import check_array, depth_image, interpret
from trt3dad.io.formats.reading import bytes_left

_MAX_PAGES = 8192  # some writers give each row of an xyz image a page

# Its complaints about a damaged file would be printed beside our own message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def probe(file: IO[bytes]) -> tifffile.TiffPageSeries:
    # Microscopes' dialects make tifffile open other files, or walk all pages before they can be counted.
    tiff = tifffile.TiffFile(file, name="scan.tif", is_ome=False, is_lsm=False, is_ndpi=False, is_scanimage=False)
    pages: set[int] = set()
    for page in tiff.pages:
        if page.offset in pages or len(pages) == _MAX_PAGES:
            raise ScanError("it is damaged: its list of pages does not end; export it again")
        pages.add(page.offset)
    series = tiff.series[0]
    if series.dtype.itemsize == 1:
        raise NotAScanError("it is an 8-bit picture; save depths, heights or points as 16-bit or float")
    return series


def read(file: IO[bytes]) -> Stored:
    size_bytes = bytes_left(file)
    series = probe(file)
    page = series.keyframe
    check_array(series.shape, series.dtype.itemsize)
    check_array(page.chunks, series.dtype.itemsize)
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > size_bytes:
        raise ScanError("it is cut short: its pixels end past the end of the file; copy or export it again")
    if page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in tifffile.TIFF.UNPREDICTORS:
        array = series.asarray(maxworkers=1)
    elif len(series.shape) == 2 and series.dtype.itemsize <= 4:
        file.seek(0)
        array = np.array(TiffImageFile(file))
    else:
        raise ScanError("its compression needs imagecodecs; run pip install '.[formats]', or save it uncompressed")
    return depth_image(array) if array.ndim == 2 else interpret(array)
