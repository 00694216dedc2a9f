"""Clouds that are no part. Run as a program, it takes them through calibrate and inspect on a build of the kernels."""

import ctypes
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from trt3dad.calib.calibrate import calibrate
from trt3dad.errors import Trt3dadError
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.detector import Detector
from trt3dad.runtime.devices import CpuDevice
from trt3dad.runtime.devices.memory import PADDING_BYTES, MemoryPool
from trt3dad.runtime.scan import DepthFrame
from trt3dad.runtime.settings import Settings
from trt3dad.sim.parts import build_part
from trt3dad.sim.samples import Conditions, Sampler


@cache
def degenerate_clouds(seed=0, count=3000):
    """In metres, and mostly of a part's size, so that they get past the check of the unit."""
    rng = np.random.default_rng(seed)
    box = rng.uniform(0.01, 0.09, (count, 3))
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    lattice = np.mgrid[:55, :55, :1].reshape(3, -1).T * 0.0015 + 0.01
    return {
        "no points": box[:0],
        "no data": box * np.nan,
        "one point": box[:1],
        "three points": box[:3],
        "twenty points": box[:20],
        "two points repeated": np.tile(box[:2], (count, 1)),
        "line on an axis": box * (1, 0, 0),
        "slanted line": (box * (1, 0, 0)) @ turn,
        "two lines": np.r_[box * (1, 0, 0), box * (0, 1, 0)],
        "plane on the axes": box * (1, 1, 0),
        "slanted plane": (box * (1, 1, 0)) @ turn,
        "lattice": lattice,
        "sphere": 0.04 * (box - 0.05) / np.linalg.norm(box - 0.05, axis=1, keepdims=True),
        "solid": box,
        "dense clump": np.r_[box[:300], 0.05 + 1e-7 * rng.normal(size=(count, 3))],
        "clumps": box[rng.integers(12, size=count)] + 1e-5 * rng.normal(size=(count, 3)),
        "plane with a clump": np.r_[lattice, lattice[99] + 1e-6 * rng.normal(size=(count, 3))],
        "far strays": np.r_[lattice, rng.normal(size=(30, 3)) * 10.0 ** rng.integers(1, 40, (30, 1))],
        "two far halves": box + 1e6 * (np.arange(count) % 2)[:, None],
        "every scale": box * 10.0 ** rng.uniform(-12, 12, (count, 1)),
        "huge": box * 1e12,
        "past float32": box * 1e300,
        "tiny": box * 1e-30,
    }


def degenerate_frames():
    camera = Camera(width=64, height=48, fx=200, fy=200, cx=32, cy=24, depth_scale=1e-4)
    flat, rng = np.full((48, 64), 3000, np.uint16), np.random.default_rng(0)
    return {
        "wall": DepthFrame(flat, camera),
        "border": DepthFrame(flat - np.pad(flat[1:-1, 1:-1], 1), camera),
        "speckle": DepthFrame(rng.integers(65536, size=flat.shape).astype(np.uint16), camera),
        "float extremes": DepthFrame(rng.choice([3000, 3001, 1e-40, 1e14, 3e38], flat.shape), camera),
        "past the lens": DepthFrame(flat, Camera(**camera.model_dump() | {"distortion": (-9.0,)})),
    }


class GuardedPool(MemoryPool):
    """Poisons the rest of each block, so that the sanitizer sees an overrun past the padding that kernels may use."""

    def lease(self, nbytes):
        lease, process = super().lease(nbytes), ctypes.CDLL(None)
        for action, size in (("poison", self.block_bytes(nbytes)), ("unpoison", nbytes + PADDING_BYTES)):
            mark = getattr(process, f"__asan_{action}_memory_region")
            mark(ctypes.c_void_p(lease.block.address), ctypes.c_size_t(size))
        return lease


def main(library, engines, seed="0"):
    device = CpuDevice(library=Path(library))
    device.memory = GuardedPool(device._allocate)
    device.records = False  # a recording shares out its own blocks, with no guards between
    if seed == "overrun":
        device.launch(
            "flag_low_lots", 3000, points=device.zeros((2500, 4)), wanted=1500, flags=device.zeros(9000, np.int32)
        )
    scans, outcomes = degenerate_clouds(int(seed)) | degenerate_frames(), Counter()
    sampler = Sampler(build_part("bracket"), Conditions(points=3000))
    parts = [sampler.sample((int(seed), number)).scan for number in range(2)]
    for settings in (Settings(), Settings.preset("paper", checks=("surface",), surface={"centres": 64})):
        with Detector(calibrate(parts, settings=settings, engines=engines, device=device), engines, device) as detector:
            for name, scan in scans.items():
                print("inspecting", name, flush=True)
                outcomes[detector.inspect(scan, maps=True).verdict] += 1
                print("teaching", name, flush=True)
                with suppress(Trt3dadError):
                    taught = detector.with_bank(calibrate([scan], settings=settings, engines=engines, device=device))
                    outcomes.update(["taught", *(taught.inspect(each, maps=True).verdict for each in (scan, parts[0]))])
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
