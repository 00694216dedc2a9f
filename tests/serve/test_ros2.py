"""Runs where ROS 2 is installed and sourced."""

import itertools
import threading

import numpy as np
import pytest

from trt3dad.serve.sources import open_source

rclpy = pytest.importorskip("rclpy", reason="ROS 2 is not installed")


def test_a_published_cloud_arrives(monkeypatch):
    from sensor_msgs.msg import PointCloud2
    from sensor_msgs_py.point_cloud2 import create_cloud_xyz32
    from std_msgs.msg import Header

    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    points = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    rclpy.init()
    node = rclpy.create_node("camera")
    publisher = node.create_publisher(PointCloud2, "/trt3dad_test/points", 1)
    node.create_timer(0.05, lambda: publisher.publish(create_cloud_xyz32(Header(), points)))
    threading.Thread(target=rclpy.spin, args=[node], daemon=True).start()
    frames = open_source("ros2:/trt3dad_test/points").frames()
    try:
        assert [cloud.points.tolist() for cloud in itertools.islice(filter(None, frames), 3)] == [points.tolist()] * 3
    finally:
        frames.close()
        rclpy.shutdown()
