"""What the ROS 2 source decides, against a stand-in for rclpy's graph. test_ros2.py needs the real one."""

import itertools
import sys
from enum import Enum
from types import SimpleNamespace as Message

import numpy as np
import pytest

from trt3dad.errors import Trt3dadError
from trt3dad.runtime.camera import Camera
from trt3dad.serve.sources import open_source, ros2

Reliability, Durability = Enum("Reliability", "RELIABLE BEST_EFFORT"), Enum("Durability", "VOLATILE TRANSIENT_LOCAL")
IMAGE = Message(height=1, width=2, step=4, encoding="16UC1", is_bigendian=0, data=np.array([700, 800], "<u2").tobytes())
INFO = Message(width=2, height=1, d=[], k=[9, 0, 1, 0, 9, 1, 0, 0, 1], p=[0] * 12, distortion_model="")


class Graph:
    """The node, its executor and its context."""

    def __init__(self):
        self.publishers, self.subscriptions = {}, {}

    def offer(self, topic, kind, reliability=Reliability.RELIABLE, durability=Durability.VOLATILE):
        qos = Message(reliability=reliability, durability=durability)
        self.publishers.setdefault(topic, []).append(Message(topic_type=f"sensor_msgs/msg/{kind}", qos_profile=qos))

    def publish(self, topic, message):
        self.subscriptions[topic].callback(message)

    def get_publishers_info_by_topic(self, topic):
        return self.publishers.get(topic, [])

    def create_subscription(self, _, topic, callback, qos):
        assert topic not in self.subscriptions
        self.subscriptions[topic] = Message(callback=callback, qos=qos)
        return topic

    def destroy_subscription(self, topic):
        del self.subscriptions[topic]

    init = add_node = spin_once = shutdown = destroy_node = try_shutdown = lambda *_, **__: None


@pytest.fixture
def graph(monkeypatch):
    graph = Graph()
    modules = {
        "rclpy": Message(create_node=lambda *_, **__: graph),
        "rclpy.context": Message(Context=lambda: graph),
        "rclpy.executors": Message(SingleThreadedExecutor=lambda context: graph),
        "rclpy.qos": Message(QoSProfile=Message, ReliabilityPolicy=Reliability, DurabilityPolicy=Durability),
        "sensor_msgs.msg": Message(Image=None, CameraInfo=None),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(ros2, "time", Message(monotonic=itertools.count().__next__, sleep=lambda _: None))
    return graph


def test_a_triggered_camera_is_alive_until_its_publisher_goes(graph):
    graph.offer("/depth/image", "Image")
    graph.offer("/depth/camera_info", "CameraInfo")
    frames = open_source("ros2:depth/image").frames()
    assert list(itertools.islice(frames, 100)) == [None] * 100
    graph.publish("/depth/image", IMAGE)
    assert next(frames) is None
    graph.publish("/depth/camera_info", INFO)
    assert next(frames).points_mm()[:, 2].tolist() == [700, 800]
    graph.publishers.clear()
    with pytest.raises(Trt3dadError, match="has gone"):
        next(frames)


def test_it_asks_for_what_all_publishers_offer_but_never_for_an_old_scan(graph):
    graph.offer("/depth/image", "Image", durability=Durability.TRANSIENT_LOCAL)
    graph.offer("/depth/camera_info", "CameraInfo", durability=Durability.TRANSIENT_LOCAL)
    frames = open_source("ros2:depth/image").frames()
    next(frames)
    image, info = (subscription.qos for subscription in graph.subscriptions.values())
    assert (image.reliability, image.durability) == (Reliability.RELIABLE, Durability.VOLATILE)
    assert info.durability == Durability.TRANSIENT_LOCAL
    graph.offer("/depth/image", "Image", Reliability.BEST_EFFORT)
    next(frames)
    assert graph.subscriptions["/depth/image"].qos.reliability == Reliability.BEST_EFFORT


def test_the_gaps_of_a_stream_are_not_taken_for_waiting(graph, monkeypatch):
    graph.offer("/depth/image", "Image")
    spins = itertools.count()
    graph.spin_once = lambda **_: next(spins) % 4 == 3 and graph.publish("/depth/image", IMAGE)
    monkeypatch.setattr(ros2.time, "monotonic", itertools.count(0, 0.05).__next__)
    camera = Camera(width=2, height=1, fx=9, fy=9, cx=1, cy=1, depth_scale=0.001)
    assert None not in itertools.islice(open_source("ros2:depth/image", camera=camera).frames(), 100)


def test_what_is_missing_is_named(graph):
    with pytest.raises(Trt3dadError, match="nothing publishes /depth/image"):
        next(open_source("ros2:depth/image").frames())
    graph.offer("/depth/image", "Image")
    frames = open_source("ros2:depth/image").frames()
    next(frames)
    graph.publish("/depth/image", IMAGE)
    with pytest.raises(Trt3dadError, match="nothing arrives on /depth/camera_info"):
        list(itertools.islice(frames, 100))
