"""Depth streams in ROS 1 and ROS 2 bags, MCAP files and librealsense recordings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from trt3dad.errors import ScanError, Trt3dadError, needs_extra
from trt3dad.io.ros_messages import IMAGE, POINT_CLOUD, camera_info_topics, scan_from_message
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import Scan


class Recorded(NamedTuple):
    time_s: float
    scan: Scan | ScanError


class _Bag(NamedTuple):
    types: dict[str, str]
    """Each topic's message type."""
    messages: Callable[[str], Iterator[tuple[int, Any]]]
    """A topic's messages, with their times in nanoseconds."""


def is_recording(path: Path) -> bool:
    return path.suffix.lower() in (".bag", ".mcap", ".db3") or (path / "metadata.yaml").is_file()


def read_recording(path: Path, topic: str | None = None, camera: AnyCamera | None = None) -> Iterator[Recorded]:
    """A message that is no scan is yielded as its error. A damaged file raises ScanError where the damage begins."""
    try:
        with (_open_mcap if path.suffix.lower() == ".mcap" else _open_bag)(path) as bag:
            topic = _choose_topic(path, bag.types, topic)
            info, depth_scale = _first(bag, camera_info_topics(topic)), _depth_scale(bag, topic)
            for time_ns, message in bag.messages(topic):
                scan: Scan | ScanError
                try:
                    scan = scan_from_message(topic, bag.types[topic], message, info, camera, depth_scale)
                except ScanError as error:
                    scan = error
                yield Recorded(time_ns / 1e9, scan)
    except Trt3dadError:
        raise
    except Exception as error:  # the readers and their decompressors share no error type
        raise ScanError(
            f"{path} is damaged or was not closed ({error or type(error).__name__}); "
            "repair it with `rosbag reindex`, `ros2 bag reindex` or `mcap recover`"
        ) from error


def _choose_topic(path: Path, types: dict[str, str], wanted: str | None) -> str:
    usable = sorted(
        topic for topic, kind in types.items() if kind in (POINT_CLOUD, IMAGE) or topic.endswith("/compressedDepth")
    )
    if wanted is None:
        matching = [topic for topic in usable if types[topic] == POINT_CLOUD or "depth" in topic.lower()] or usable
        matching = [topic for topic in matching if topic.rpartition("/")[0] not in matching]  # raw before compressed
    else:
        matching = [topic for topic in usable if topic.lstrip("/") == wanted.lstrip("/")]
    if len(matching) == 1:
        return matching[0]
    if not usable:
        raise Trt3dadError(f"{path} has no PointCloud2, Image or compressedDepth topic")
    raise Trt3dadError(f"choose a topic of {path} with --topic: {', '.join(matching or usable)}")


def _first(bag: _Bag, topics: list[str]) -> Any:
    return next((message for topic in topics if topic in bag.types for _, message in bag.messages(topic)), None)


def _depth_scale(bag: _Bag, topic: str) -> float | None:
    """librealsense records its unit as an option of the sensor: a float32 in ROS 1, and text in ROS 2."""
    sensor = "/".join(topic.split("/")[:3])
    unit = _first(bag, [f"{sensor}/option/Depth{space}Units/value" for space in " _"])
    return None if unit is None else float(f"{float(unit.data):.6g}")


@contextmanager
def _open_bag(path: Path) -> Iterator[_Bag]:
    with needs_extra("bags"):
        from rosbags import rosbag1, rosbag2

    is_ros1 = path.suffix.lower() == ".bag"
    with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as reader:

        def messages(topic: str) -> Iterator[tuple[int, Any]]:
            connections = [connection for connection in reader.connections if connection.topic == topic]
            decode = _decoder(connections[0].msgtype, connections[0].msgdef.data if is_ros1 else None)
            for _, time_ns, data in reader.messages(connections):
                yield time_ns, decode(data)

        yield _Bag({connection.topic: connection.msgtype for connection in reader.connections}, messages)


@contextmanager
def _open_mcap(path: Path) -> Iterator[_Bag]:
    with needs_extra("bags"):
        from mcap.reader import SeekingReader

    with path.open("rb") as file:
        if (summary := SeekingReader(file).get_summary()) is None:
            raise ValueError("it has no index")
        schemas = {c.topic: summary.schemas[c.schema_id] for c in summary.channels.values() if c.schema_id}
        types = {topic: s.name if "/msg/" in s.name else s.name.replace("/", "/msg/") for topic, s in schemas.items()}

        def messages(topic: str) -> Iterator[tuple[int, Any]]:
            schema = schemas[topic]
            decode = _decoder(types[topic], schema.data.decode() if schema.encoding == "ros1msg" else None)
            file.seek(0)
            for _, _, message in SeekingReader(file).iter_messages([topic]):
                yield message.log_time, decode(message.data)

        yield _Bag(types, messages)


def _decoder(message_type: str, ros1_definition: str | None) -> Callable[[bytes], Any]:
    """ROS 1 recordings carry their definitions, which librealsense extends. ROS 2's sensor messages are standard."""
    with needs_extra("bags"):
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    if ros1_definition is None:
        ros2 = get_typestore(Stores.ROS2_HUMBLE)
        return lambda data: ros2.deserialize_cdr(data, message_type)
    ros1 = get_typestore(Stores.EMPTY)
    ros1.register(get_types_from_msg(ros1_definition, message_type))
    return lambda data: ros1.deserialize_ros1(data, message_type)
