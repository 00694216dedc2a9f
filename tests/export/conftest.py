import json
import shutil

import pytest

from trt3dad.export import export_engines

VISION = {
    "transformer": {"image_size": 64, "layers": 3, "width": 64, "head_width": 32, "patch_size": 32},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "head_width": 32, "patch_size": None},
    "timm": {"image_size": 64, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
}


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Makes an open_clip model folder with a tiny tower of seeded random weights."""
    open_clip = pytest.importorskip("open_clip")
    import torch
    from safetensors.torch import save_file

    def make(kind="transformer", seed=0):
        folder = tmp_path_factory.mktemp(kind)
        text = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
        config = {"embed_dim": 32, "vision_cfg": VISION[kind], "text_cfg": text}
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        torch.manual_seed(seed)
        weights = open_clip.CLIP(**config).state_dict()
        for name, tensor in weights.items():
            if name.endswith(("bias", "weight")) and tensor.ndim == 1:  # zeros and ones would hide a lost one
                tensor += 0.02 * torch.randn_like(tensor)
            elif kind == "resnet" and tensor.ndim == 4:  # or the image would fade away under the biases
                tensor *= 2
        save_file(weights, folder / "open_clip_model.safetensors")
        return str(folder)

    return make


@pytest.fixture(scope="session")
def _tiny_export(backbone, tmp_path_factory):
    return export_engines(tmp_path_factory.mktemp("engines"), backbone=backbone()).folder


@pytest.fixture
def tiny(_tiny_export, tmp_path):
    """A small tower's engines folder that the test may spoil."""
    return shutil.copytree(_tiny_export, tmp_path / "my engines")
