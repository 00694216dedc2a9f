import json
import os
import struct
import time
from types import SimpleNamespace as Message

import numpy as np
import pytest

from tests.io.writers import png
from tests.serve.harness import running, until, upload
from trt3dad.errors import ScanError, Trt3dadError
from trt3dad.io.cameras import read_camera
from trt3dad.io.recordings import read_recording
from trt3dad.io.ros_messages import cloud_from_message, frame_from_message
from trt3dad.io.scans import encode_scan
from trt3dad.serve.sources import folder, listing, open_source

POINTS = np.arange(1, 19, dtype=np.float32).reshape(2, 3, 3)


def scans_of(name, **options):
    return [getattr(delivery, "scan", delivery) for delivery in open_source(str(name), **options).frames() if delivery]


def measured(scan):
    return int(np.isfinite(scan.points_mm("m")[:, 0]).sum())


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("realsense.bag", [286_520, 286_603]),
        ("pointcloud2.bag", [233_301]),
        ("lidar.mcap", [131_072 - 85_356, 131_072 - 85_263]),
    ],
)
@pytest.mark.parametrize("realtime", [False, True])
def test_public_recordings(data, name, counts, realtime):
    pytest.importorskip("rosbags"), pytest.importorskip("mcap")
    assert [measured(scan) for scan in scans_of(data / "recordings" / name, realtime=realtime)] == counts


@pytest.mark.parametrize(("name", "medians_mm"), [("realsense.bag", [1471, 1478]), ("realsense.db3", [200] * 5)])
def test_the_realsense_sdk_and_the_bag_reader_agree(data, name, medians_mm):
    pytest.importorskip("rosbags"), pytest.importorskip("pyrealsense2")
    path = data / "recordings" / name
    played, read = scans_of(f"realsense:{path}"), scans_of(path)
    assert [round(np.nanmedian(scan.points_mm()[:, 2])) for scan in played] == medians_mm
    for by_sdk, by_reader in zip(played, read, strict=True):
        assert by_sdk.camera == by_reader.camera
        assert (by_sdk.depth == by_reader.depth).all()


@pytest.mark.parametrize("name", ["realsense.bag", "lidar.mcap"])
def test_a_recording_without_its_index_is_invalid(data, bank, tmp_path, name):
    pytest.importorskip("rosbags"), pytest.importorskip("mcap")
    (tmp_path / name).write_bytes((data / "recordings" / name).read_bytes()[:600_000])
    with running([bank], name=str(tmp_path / name), once=True) as served:
        served.thread.join()
    (record,) = served.records
    assert record.verdict == "invalid"
    assert f"{name} is damaged" in record.reason


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_ros2_bags(tmp_path, storage):
    rosbag2, typesys = pytest.importorskip("rosbags.rosbag2"), pytest.importorskip("rosbags.typesys")
    pytest.importorskip("mcap")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    Image, Info, Region = (
        store.types[f"sensor_msgs/msg/{name}"] for name in ("Image", "CameraInfo", "RegionOfInterest")
    )
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](0, 0), "optical")
    depth, k = np.full((2, 4), 1.5, np.float32), np.array([9.0, 0, 2, 0, 9, 1, 0, 0, 1])
    image = Image(header, 2, 4, "32FC1", 0, 16, depth.view(np.uint8).ravel())
    info = Info(header, 2, 4, "plumb_bob", np.zeros(5), k, np.zeros(9), np.zeros(12), 0, 0, Region(0, 0, 0, 0, False))
    with rosbag2.Writer(tmp_path / "bag", version=8, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        topics = {"/a/depth/image_raw": image, "/b/depth/image_raw": image, "/a/depth/camera_info": info}
        for time_ns, (topic, message) in enumerate(topics.items()):
            connection = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connection, time_ns, store.serialize_cdr(message, message.__msgtype__))
    for path in (tmp_path / "bag", next((tmp_path / "bag").glob("bag*"))):
        (frame,) = scans_of(path, topic="/a/depth/image_raw")
        assert (frame.points_mm()[:, 2] == 1500).all()
        assert frame.camera.fx == 9
        assert "no CameraInfo" in str(scans_of(path, topic="b/depth/image_raw")[0])
        with pytest.raises(Trt3dadError, match=r"--topic: /a/depth/image_raw, /b/depth/image_raw"):
            list(read_recording(path))


@pytest.mark.parametrize(("row_step", "row_padding"), [(60, 0), (0, 0), (120, 0), (68, 8)])
@pytest.mark.parametrize("order", "<>")
def test_point_cloud_layouts(row_step, row_padding, order):
    rows = [b"".join(struct.pack(f"{order}4xfff4x", *point) for point in row) + bytes(row_padding) for row in POINTS]
    fields = [Message(name=name, offset=4 * index, datatype=7) for index, name in enumerate(["label", *"xyz"])]
    message = Message(
        height=2,
        width=3,
        fields=fields,
        point_step=20,
        row_step=row_step,
        is_bigendian=order == ">",
        data=b"".join(rows),
    )
    assert (cloud_from_message(message).points == POINTS).all()
    message.data = message.data[:100]
    with pytest.raises(ScanError, match="holds 100 bytes"):
        cloud_from_message(message)


def test_depth_images_take_their_unit_from_the_standard_or_ask():
    info = Message(width=2, height=1, d=[], k=[9, 0, 1, 0, 9, 1, 0, 0, 1], p=[8, 0, 1, 0, 0, 8, 1], distortion_model="")
    image = Message(height=1, width=2, step=4, encoding="16UC1", is_bigendian=0, data=struct.pack("<3H", 700, 800, 9))
    frame = frame_from_message("/depth/image_rect_raw", image, info, None)
    assert (frame.points_mm()[:, 2].tolist(), frame.camera.fx) == ([700, 800], 8)
    assert frame_from_message("/direct/corrected_depth", image, info, None).camera.fx == 9
    image.encoding = "mono16"
    with pytest.raises(ScanError, match="depth_scale"):
        frame_from_message("/depth", image, info, None)


def test_binning_and_a_region_of_interest_keep_each_pixels_ray(tmp_path):
    k, roi = [600, 0, 320, 0, 610, 240, 0, 0, 1], {"x_offset": 100, "y_offset": 60, "width": 9, "height": 6}
    fields = {"width": 640, "height": 480, "k": k, "binning_x": 2, "binning_y": 3}
    info = Message(**fields, d=[], p=[0] * 12, distortion_model="", roi=Message(**roi))
    image = Message(height=2, width=4, step=8, encoding="16UC1", is_bigendian=0, data=struct.pack("<8H", *[1000] * 8))
    frame = frame_from_message("/depth/image_raw", image, info, None)
    np.testing.assert_allclose(frame.points_mm()[-1], [(106 - 320) / 0.6, (63 - 240) / 0.61, 1000], rtol=1e-6)
    (tmp_path / "info.yaml").write_text(json.dumps({**fields, "roi": roi, "depth_scale": 0.001}))
    assert read_camera(tmp_path / "info.yaml") == frame.camera


def test_compressed_float_depths_are_inverse_depths():
    info = Message(width=2, height=1, d=[], k=[9, 0, 1, 0, 9, 1, 0, 0, 1], p=[0] * 12, distortion_model="")
    data = struct.pack("<iff", 0, 10100, -1009) + png(np.array([[0, 19191]], np.uint16))
    image = Message(format="32FC1; compressedDepth png", data=data)
    np.testing.assert_allclose(frame_from_message("/d/compressedDepth", image, info, None).depth, [[0, 0.5]])
    image.data = data[:-20]
    with pytest.raises(ScanError, match="damaged"):
        frame_from_message("/d/compressedDepth", image, info, None)


def test_a_missing_realsense_is_named_at_once(monkeypatch):
    rs = pytest.importorskip("pyrealsense2")
    monkeypatch.setattr(rs, "context", lambda: Message(query_devices=list))
    with pytest.raises(Trt3dadError, match="no RealSense is attached"):
        scans_of("realsense@15")
    with pytest.raises(Trt3dadError, match="no frame rate"):
        open_source("realsense:1234@fast")


def test_a_folder_gives_what_is_there_then_what_arrives(bank, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "PATIENCE_S", 1000)
    (tmp_path / "b.npz").write_bytes(encode_scan(frames.dented))
    (tmp_path / "a.npz").write_bytes(encode_scan(frames.good))
    (tmp_path / "notes.md").write_text("not a scan")
    time.sleep(listing.SETTLE_S)
    with running([bank], name=str(tmp_path)) as served:
        until(lambda: len(served.records) == 2)
        whole = encode_scan(frames.good)
        (tmp_path / "c.npz").write_bytes(whole[:5000])
        (tmp_path / "d.npz").write_bytes(encode_scan(frames.empty))
        until(lambda: len(served.records) == 3)
        (tmp_path / "c.npz").write_bytes(whole)
        until(lambda: len(served.records) == 4)
        (tmp_path / "e.npz").write_bytes(whole[:5000])
        monkeypatch.setattr(folder, "PATIENCE_S", 0)
        until(lambda: len(served.records) == 5)
    verdicts = [(os.path.basename(record.source)[0], record.verdict) for record in served.records]  # noqa: PTH119
    assert verdicts == [("a", "pass"), ("b", "reject"), ("d", "empty"), ("c", "pass"), ("e", "invalid")]


def test_a_table_that_is_still_open_for_writing_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "UNSIZED_SETTLE_S", 0)
    deliveries = open_source(str(tmp_path)).frames()
    with (tmp_path / "a.xyz").open("w") as file:
        print("1 2 3\n4 5 6", file=file, flush=True)
        if not listing.is_being_written(tmp_path / "a.xyz"):
            pytest.skip("this file system has no leases, so only the settling time guards a table")
        assert [next(deliveries) for _ in range(3)] == [None] * 3
        print("7 8 9", file=file)
    assert len(next(filter(None, deliveries)).scan) == 3


def test_a_backlog_does_not_starve_a_request(bank, frames, tmp_path, stand_in):
    (tmp_path / "000.npz").write_bytes(encode_scan(frames.good))
    for number in range(1, 500):
        os.link(tmp_path / "000.npz", tmp_path / f"{number:03}.npz")
    stand_in.before = lambda scan: time.sleep(0.02)
    with running([bank], name=str(tmp_path)) as served:
        until(lambda: served.records)
        assert upload(served.http, frames.good).json()["verdict"] == "pass"
        assert len(served.records) < 400
        assert served.health()["dropped"] == {}
