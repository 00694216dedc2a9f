"""A ROS 2 topic: PointCloud2, or a depth image with the CameraInfo beside it."""

import os
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from trt3dad.errors import Trt3dadError
from trt3dad.io.ros_messages import CAMERA_INFO, POINT_CLOUD, SCAN_TYPES, camera_info_topics, scan_from_message
from trt3dad.runtime.camera import AnyCamera
from trt3dad.serve.sources.base import POLL_S, Delivery, Source

DISCOVERY_S = 5.0
RESTING_S = 0.5
"""A topic that is silent for this long belongs to a triggered camera, each of whose frames is a part."""


def open_ros2(topic: str, camera: AnyCamera | None) -> Source:
    if not topic:
        raise Trt3dadError("name the topic, as in ros2:/camera/camera/depth/image_rect_raw")
    topic = "/" + topic.lstrip("/")
    try:
        import rclpy
        from rclpy.context import Context
        from rclpy.executors import SingleThreadedExecutor

        import_module("sensor_msgs.msg")
    except ImportError as error:
        raise Trt3dadError(f"{error.name} is missing; run `source /opt/ros/$ROS_DISTRO/setup.bash` first") from error

    def frames() -> Iterator[Delivery]:
        context = Context()  # of its own, which leaves the process's signal handlers alone
        context.init()
        node = rclpy.create_node(f"trt3dad_{os.getpid()}", context=context)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        try:
            yield from _receive(node, executor, topic, camera)
        finally:
            executor.shutdown()
            node.destroy_node()
            context.try_shutdown()

    return Source(f"ros2:{topic}", frames)


class _Subscription:
    """Keeps a topic's newest message, and asks for the quality of service that its publishers offer."""

    def __init__(self, node: Any, topic: str, takes_old: bool) -> None:
        self.topic, self.type = topic, ""
        self.newest: Any = None
        self._node, self._takes_old = node, takes_old
        self._asked: tuple[str, bool, bool] | None = None
        self._handle: Any = None

    def follow_publishers(self) -> bool:
        """Whether there are any. Best effort would match them all, but loses most large messages."""
        from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

        if not (publishers := self._node.get_publishers_info_by_topic(self.topic)):
            return False
        self.type, offers = publishers[0].topic_type, [publisher.qos_profile for publisher in publishers]
        if self.type not in ((CAMERA_INFO,) if self._takes_old else SCAN_TYPES):
            raise Trt3dadError(f"{self.topic} carries {self.type}; choose a PointCloud2 or depth Image topic")
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = self._takes_old and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        if self._asked != (self.type, reliable, latched):
            if self._handle is not None:
                self._node.destroy_subscription(self._handle)
            qos = QoSProfile(
                depth=1,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            message_class = getattr(import_module("sensor_msgs.msg"), self.type.rpartition("/")[2])
            self._handle = self._node.create_subscription(message_class, self.topic, self._keep, qos)
            self._asked = self.type, reliable, latched
        return True

    def _keep(self, message: Any) -> None:
        self.newest = message


def _receive(node: Any, executor: Any, topic: str, camera: AnyCamera | None) -> Iterator[Delivery]:
    """Alive while a publisher is there, since a triggered camera is silent between captures."""
    scans = _Subscription(node, topic, takes_old=False)  # a latched scan is an earlier part's
    info = _Subscription(node, camera_info_topics(topic)[0], takes_old=True)
    deadline_s = time.monotonic() + DISCOVERY_S
    while not scans.follow_publishers():
        if time.monotonic() > deadline_s:
            raise Trt3dadError(f"nothing publishes {topic}; check `ros2 topic list` and ROS_DOMAIN_ID")
        time.sleep(POLL_S)
    resting_s = time.monotonic() + DISCOVERY_S
    while scans.follow_publishers():
        needs_info = scans.type != POINT_CLOUD and camera is None
        if needs_info:
            info.follow_publishers()
        executor.spin_once(timeout_sec=POLL_S)
        now_s = time.monotonic()
        if scans.newest is None:
            deadline_s = now_s + DISCOVERY_S
        elif not needs_info or info.newest is not None:
            message, scans.newest = scans.newest, None
            deadline_s, resting_s = now_s + DISCOVERY_S, now_s + RESTING_S
            yield scan_from_message(topic, scans.type, message, info.newest, camera)
        elif now_s > deadline_s:
            raise Trt3dadError(f"nothing arrives on {info.topic}; publish it, or give --camera")
        if now_s > resting_s:
            yield None
    raise Trt3dadError(f"the publisher of {topic} has gone; start the camera's node again")
