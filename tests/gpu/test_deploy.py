"""The Jetson image and service, as far as they can be checked without Docker or a Jetson."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

from trt3dad.cli import app

CHECKOUT = Path(__file__).parents[2]
DOCKERFILE, UNIT = CHECKOUT / "Dockerfile.jetson", CHECKOUT / "deploy/trt3dad.service"


@pytest.mark.toolchain
def test_the_dockerfile_passes_hadolint():
    done = subprocess.run(["hadolint", "--failure-threshold", "style", DOCKERFILE], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_health_check_and_the_service_fit_the_serve_command():
    from trt3dad.serve.settings import HttpSettings

    assert f"HEALTH_PORT={HttpSettings().port}" in DOCKERFILE.read_text()
    _, command, *arguments = shlex.split(re.search(r"ExecStart=(.*)", UNIT.read_text())[1])
    typer.main.get_command(app).commands[command].make_context(command, arguments)


@pytest.mark.parametrize(
    ("towers", "command", "first"),
    [
        (["small", "paper"], "serve", ["export"]),
        (["paper"], "calib", ["export --preset paper"]),
        ([], "serve", []),
        (["small"], "doctor", []),
    ],
)
def test_the_entry_point_builds_engines_first_and_keeps_standard_output_clean(tmp_path, towers, command, first):
    (tmp_path / "trt3dad").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "trt3dad").chmod(0o755)
    if towers:
        (tmp_path / "manifest.json").write_text(json.dumps({"towers": dict.fromkeys(towers, 0)}, indent=2))
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TRT3DAD_ENGINES": str(tmp_path)}
    done = subprocess.run(
        [CHECKOUT / "deploy/entrypoint.sh", command, "a  b"], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.splitlines(), done.stdout) == (0, first, f"{command} a  b\n")


def test_the_entry_point_enters_ros_and_keeps_it_off_shared_memory(tmp_path):
    (tmp_path / "trt3dad").write_text('#!/bin/sh\necho "$AMENT_PREFIX_PATH $FASTDDS_BUILTIN_TRANSPORTS"\n')
    (tmp_path / "trt3dad").chmod(0o755)
    (tmp_path / "setup.sh").write_text('[ -n "$AMENT_TRACE_SETUP_FILES" ] || export AMENT_PREFIX_PATH=/ros\n')
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TRT3DAD_ENGINES": str(tmp_path)}
    environment |= {"ROS_DISTRO": "humble", "ROS_SETUP": str(tmp_path / "setup.sh")}
    done = subprocess.run([CHECKOUT / "deploy/entrypoint.sh", "serve"], env=environment, capture_output=True, text=True)
    assert done.stdout == "/ros UDPv4\n"
