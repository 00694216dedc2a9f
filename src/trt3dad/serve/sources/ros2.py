"""A ROS 2 topic: PointCloud2, or a depth Image with the CameraInfo beside it."""

import os
import time
from collections.abc import Iterator
from typing import Any

from trt3dad.errors import Trt3dadError
from trt3dad.io.ros_messages import IMAGE, POINT_CLOUD, camera_info_topic, cloud_from_message, frame_from_message
from trt3dad.runtime.camera import AnyCamera
from trt3dad.runtime.scan import Scan
from trt3dad.serve.sources.base import POLL_S, Source

SILENCE_S = 5.0


def open_ros2(topic: str, camera: AnyCamera | None) -> Source:
    if not topic:
        raise Trt3dadError("name the topic, as in ros2:/camera/camera/depth/image_rect_raw")
    topic = "/" + topic.lstrip("/")
    try:
        import rclpy
        from rclpy.context import Context
        from rclpy.executors import SingleThreadedExecutor
        from rclpy.qos import QoSProfile, ReliabilityPolicy
        from sensor_msgs.msg import CameraInfo, Image, PointCloud2
    except ImportError as error:
        raise Trt3dadError(f"{error.name} is missing; run `source /opt/ros/$ROS_DISTRO/setup.bash` first") from error

    def receive(node: Any, executor: Any) -> Iterator[Scan]:
        deadline_s = time.monotonic() + SILENCE_S
        while not (types := dict(node.get_topic_names_and_types()).get(topic)):
            if time.monotonic() > deadline_s:
                raise Trt3dadError(f"nothing publishes {topic}; check `ros2 topic list` and ROS_DOMAIN_ID")
            time.sleep(POLL_S)
        if types[0] not in (POINT_CLOUD, IMAGE):
            raise Trt3dadError(f"{topic} carries {types[0]}; choose a PointCloud2 or depth Image topic")
        is_cloud = types[0] == POINT_CLOUD
        newest: dict[str, Any] = {}
        # Best effort matches reliable publishers too, and a depth of one keeps only the newest frame.
        qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        node.create_subscription(PointCloud2 if is_cloud else Image, topic, lambda m: newest.update(scan=m), qos)
        if not is_cloud:
            node.create_subscription(CameraInfo, camera_info_topic(topic), lambda m: newest.update(info=m), qos)
        deadline_s = time.monotonic() + SILENCE_S
        while time.monotonic() < deadline_s:
            executor.spin_once(timeout_sec=POLL_S)
            if "scan" in newest and (is_cloud or camera or "info" in newest):
                message = newest.pop("scan")
                yield (
                    cloud_from_message(message)
                    if is_cloud
                    else frame_from_message(topic, message, newest.get("info"), camera)
                )
                deadline_s = time.monotonic() + SILENCE_S
        raise Trt3dadError(f"nothing arrives on {camera_info_topic(topic) if 'scan' in newest else topic}")

    def frames() -> Iterator[Scan]:
        context = Context()  # of its own, which leaves the process's signal handlers alone
        context.init()
        node = rclpy.create_node(f"trt3dad_{os.getpid()}", context=context)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(node)
        try:
            yield from receive(node, executor)
        finally:
            executor.shutdown()
            node.destroy_node()
            context.try_shutdown()

    return Source(f"ros2:{topic}", frames)
