"""RealSense cameras, and their recordings, through pyrealsense2."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.runtime.camera import Camera
from trt3dad.runtime.scan import DepthFrame
from trt3dad.serve.sources.base import Source

WAIT_MS = 5000


def open_realsense(device: str, camera: Camera | None) -> Source:
    """`device` is a recording, or `[SERIAL][@FPS]`. `camera` only chooses the resolution."""
    with needs_extra("realsense"):
        import pyrealsense2 as rs

    is_playback = Path(device).suffix[1:2].isalpha()
    if is_playback and not Path(device).is_file():
        raise Trt3dadError(f"there is no recording {device}")
    serial, _, rate = ("", "", "") if is_playback else device.partition("@")
    if rate and not (rate.isdecimal() and int(rate) < 10_000):
        raise Trt3dadError(f"{rate!r} is no frame rate; write realsense@30 or realsense:SERIAL@30")

    def frames() -> Iterator[DepthFrame]:
        config, pipeline = rs.config(), rs.pipeline()
        if is_playback:
            config.enable_device_from_file(device, repeat_playback=False)
        else:
            config.enable_device(_attached(rs, serial))
        width, height = (camera.width, camera.height) if camera else (0, 0)  # 0 leaves the choice to the device
        config.enable_stream(rs.stream.depth, width, height, rs.format.z16, int(rate or 0))
        if not is_playback and not config.can_resolve(pipeline):
            raise Trt3dadError("the RealSense has no depth stream of that size and rate; see `rs-enumerate-devices`")
        profile = pipeline.start(config)
        try:
            if is_playback:
                playback = profile.get_device().as_playback()
                playback.set_real_time(False)
            lens = profile.get_stream(rs.stream.depth).as_video_stream_profile().get_intrinsics()
            scale = float(f"{profile.get_device().first_depth_sensor().get_depth_scale():.6g}")
            brown = lens.coeffs if lens.model == rs.distortion.brown_conrady else ()
            own = Camera(
                width=lens.width,
                height=lens.height,
                fx=lens.fx,
                fy=lens.fy,
                cx=lens.ppx,
                cy=lens.ppy,
                depth_scale=scale,
                distortion=brown,
            )
            while True:
                arrived, frameset = pipeline.try_wait_for_frames(500 if is_playback else WAIT_MS)
                if arrived:
                    # A copy, because the SDK stalls once its small pool of frames is held.
                    yield DepthFrame(np.array(frameset.get_depth_frame().get_data()), own)
                elif not is_playback:
                    raise Trt3dadError("the RealSense camera sends no frames; check its cable")
                elif playback.current_status() == rs.playback_status.stopped:
                    return
        finally:
            with suppress(RuntimeError):  # it fails when the camera has gone
                pipeline.stop()

    live = not is_playback
    return Source(f"realsense:{device}".rstrip(":"), frames, live=live, reopens=live, parts_move=live)


def _attached(rs: Any, serial: str) -> str:
    """The camera's serial number. The SDK would wait 15 s for a camera that is not there."""
    devices = [device for device in rs.context().query_devices() if any(s.is_depth_sensor() for s in device.sensors)]
    serials: list[str] = [device.get_info(rs.camera_info.serial_number) for device in devices]
    if not serials:
        raise Trt3dadError(
            "no RealSense is attached; check its cable and udev rules (an L515 or SR300 needs pyrealsense2 2.54.2)"
        )
    if serial and serial not in serials:
        raise Trt3dadError(f"no RealSense has the serial number {serial}; attached: {', '.join(serials)}")
    return serial or serials[0]
