import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from trt3dad.errors import EngineError
from trt3dad.export import export_engines, has_tower
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.engines import find_tower


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("kind", "preset"), [("transformer", "paper"), ("resnet", "default"), ("resnet", "paper"), ("timm", "paper")]
)
def test_any_kind_of_tower_exports_and_opens(backbone, device, tmp_path, kind, preset):
    steps = []
    tower = export_engines(tmp_path, preset, backbone(kind), report=steps.append)
    # Random weights tell images apart so little that, once centred, FP16 may rightly fail its parity check.
    assert tower.entry.gpu.precision == "fp16" or preset == "default", steps
    assert open_encoder(device, tmp_path, tower.name).check() > 0.9999
    assert len(steps) > 4


def test_fingerprint_follows_the_weights_and_not_the_precision_or_the_place(backbone, tiny):
    before = find_tower(tiny, "small").entry
    same = export_engines(tiny, backbone=backbone(), precision="fp32").entry
    assert (before.cpu.precision, same.cpu.precision, same.gpu.precision) == ("int8", "fp32", "fp32")
    assert same.fingerprint == before.fingerprint
    other = export_engines(tiny, backbone=backbone(seed=1)).entry
    assert other.fingerprint != before.fingerprint
    assert set(contents(tiny)) == {"manifest.json", *(file.name for file in other.files)}


def test_openai_fingerprints_never_change(engines):
    """Users' banks hold them."""
    assert find_tower(engines, "small").entry.fingerprint == "bc52faa7c272507a4a72f8f2cc6c6888"
    assert find_tower(engines, "paper").entry.fingerprint == "7b37537734fcba25d288037f58351736"


def test_a_second_preset_leaves_the_first(backbone, tiny):
    export_engines(tiny, "paper", backbone())
    assert has_tower(tiny, "small")
    assert has_tower(tiny, "paper")


def test_a_graph_that_differs_from_open_clip_fails_the_export(backbone, tiny, monkeypatch):
    before = contents(tiny)
    monkeypatch.setattr("trt3dad.export.tracing.linear", lambda x, weight, bias: x @ weight.T * 1.5 + bias)
    with pytest.raises(EngineError, match="FP32 graph does not match torch"):
        export_engines(tiny, "paper", backbone=backbone(seed=1))
    assert contents(tiny) == before


def test_int8_without_parity_gives_way_unless_it_was_asked_for(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("trt3dad.export.int8._LARGEST_WEIGHT", 1)
    with pytest.raises(EngineError, match=r"INT8 graph does not match.*--precision fp32"):
        export_engines(tmp_path, backbone=backbone(), precision="int8")
    steps = []
    assert export_engines(tmp_path, backbone=backbone(), report=steps.append).entry.cpu.precision == "fp32"
    assert any(step.startswith("Using FP32") for step in steps)


def test_an_export_interrupted_at_its_last_write_leaves_the_previous_one(backbone, device, tiny, monkeypatch):
    before, other = find_tower(tiny, "small"), backbone(seed=1)

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export_engines(tiny, backbone=other)
    assert has_tower(tiny, "small")
    assert open_encoder(device, tiny, "small").fingerprint == before.entry.fingerprint


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def set_format(path, number):
    path.write_text(json.dumps({**json.loads(path.read_text()), "trt3dad_engines": number}))


@pytest.mark.parametrize(
    ("pattern", "spoil", "cause"),
    [
        ("*int8*", lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        ("*int8*", flip_a_bit, "corrupt"),
        ("*int8*", Path.unlink, "cannot be read"),
        ("*probes*", flip_a_bit, "corrupt"),
        ("manifest.json", lambda path: path.write_bytes(path.read_bytes()[:99]), "damaged"),
        ("manifest.json", lambda path: path.write_bytes(b"\xff\x00\xfe"), "damaged"),
        ("manifest.json", lambda path: set_format(path, 3), "newer trt3dad"),
        ("manifest.json", lambda path: set_format(path, 1), "older trt3dad"),
        ("manifest.json", Path.unlink, "no small image tower"),
    ],
)
def test_a_spoiled_folder_is_refused_with_cause_and_command(device, tiny, pattern, spoil, cause):
    spoil(next(tiny.glob(pattern)))
    with pytest.raises(EngineError, match=cause) as refusal:
        open_encoder(device, tiny, "small")
    assert shlex.split(str(refusal.value).partition("run: ")[2]) == ["trt3dad", "export", "--out", str(tiny)]
    assert not has_tower(tiny, "small")


def test_plain_export_repairs_a_tower_with_the_backbone_that_it_had(tiny):
    before = find_tower(tiny, "small").entry
    flip_a_bit(tiny / before.gpu.name)
    assert export_engines(tiny).entry.fingerprint == before.fingerprint
    assert has_tower(tiny, "small")


def test_a_missing_tower_names_its_preset(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TRT3DAD_ENGINES", str(tmp_path))
    with pytest.raises(EngineError, match=r"run: trt3dad export --preset paper$"):
        open_encoder(device, None, "paper")


@pytest.mark.parametrize("content", ['{"name": "an app"}', "[1]", "name = 'an app'"])
def test_another_programs_manifest_is_not_overwritten(tmp_path, content):
    (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(EngineError, match="not an engines manifest"):
        export_engines(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == content


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ViT-Z-9", "did you mean"),
        ("RN50:nobody", "openai or"),
        ("missing.pt", "not a file"),
        (str(Path(__file__).parent), "cannot load"),
    ],
)
def test_a_backbone_without_weights_is_refused(tmp_path, name, cause):
    pytest.importorskip("open_clip")
    with pytest.raises(EngineError, match=cause):
        export_engines(tmp_path, backbone=name)


def test_export_of_a_current_folder_needs_no_torch(engines):
    script = (
        "import sys; sys.modules.update(torch=None, open_clip=None, onnx=None);from trt3dad.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "export", "--out"]
    done = subprocess.run([*command, engines], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"CPU: INT8.*\n.*GPU: FP16", done.stdout)


def test_the_encoder_refuses_images_of_another_size(device, tiny):
    with pytest.raises(ValueError, match="96 pixels"):
        open_encoder(device, tiny, "small").encode(device.upload(np.ones((1, 64, 64))))
