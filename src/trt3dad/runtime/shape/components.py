"""Connected components of a few pixels of an image, or of a few patches."""

import numpy as np

from trt3dad.runtime.arrays import Array
from trt3dad.runtime.blobs import label_runs


def label_pixels(pixels: Array, width: int) -> Array:
    """For each of these flat pixel numbers, which may repeat, a label that it shares with those that touch it."""
    distinct, rows = np.unique(pixels, return_inverse=True)
    return np.asarray(label_sorted_pixels(distinct, width)[rows])


def label_sorted_pixels(pixels: Array, width: int) -> Array:
    """The same, for ones that ascend."""
    breaks = np.ones(len(pixels) + 1, bool)
    breaks[1:-1] = pixels[1:] - pixels[:-1] > 1
    stops = pixels[breaks[1:]] + 2  # one further, so that runs also touch at their corners
    return np.asarray(label_runs(pixels[breaks[:-1]], stops, width)[breaks[:-1].cumsum() - 1])


def in_broad_regions(pixels: Array, width: int, radius: int) -> Array:
    """Which of these distinct pixels are in a region that somewhere fills most of a square of this radius."""
    offsets = np.arange(-radius, radius + 1)
    rows = (pixels[:, None] + offsets + down * width for down in offsets)
    filled = np.mean([np.isin(row, pixels).mean(axis=1) for row in rows], axis=0)
    labels = label_pixels(pixels, width)
    return np.isin(labels, labels[filled > 0.75])


def label_patches(patches: Array, ring: Array) -> Array:
    """The same for patches, given the (neighbours, patches) that each one touches."""
    distinct, rows = np.unique(patches, return_inverse=True)
    labels = np.arange(len(distinct))
    links = np.searchsorted(distinct, ring[:, distinct]).clip(max=len(distinct) - 1)
    links = np.vstack([labels, np.where(distinct[links] == ring[:, distinct], links, labels)])
    while ((around := labels[links]) != (lowest := around.min(axis=0))).any():
        np.minimum.at(labels, around.ravel(), np.tile(lowest, len(links)))
        for _ in range(4):
            labels = labels[labels]
    return np.asarray(labels[rows])
