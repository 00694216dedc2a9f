"""open_clip's vision towers: loading one by name or from a file, and cutting it down."""

import difflib
import hashlib
import math
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer

from trt3dad.errors import EngineError
from trt3dad.runtime.engines import DEFAULT_BACKBONE

_SMALL_PIXELS = 96
_SMALL_DEPTH = 2 / 3
_MOST_WEIGHTS = 500_000_000  # an ONNX file holds 2 GB


def load_backbone(backbone: str) -> Any:
    """NAME, NAME:TAG, NAME:FILE, hf-hub:REPOSITORY, a model folder, or a checkpoint of the default architecture."""
    name, weights = _name_and_weights(backbone)
    quick_gelu = bool(weights and open_clip.get_pretrained_cfg(name, weights).get("quick_gelu"))
    try:
        model = open_clip.create_model(name, weights, force_quick_gelu=quick_gelu, require_pretrained=True)
    except Exception as error:  # it passes on whatever the hub, the file system or the unpickler raised
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise EngineError(
            f"cannot load the weights of {backbone} ({cause}); check the network or the file, name a checkpoint as "
            "--backbone NAME:FILE, or copy an engines folder from another machine"
        ) from error
    visual = model.visual.float().eval().requires_grad_(False)
    if sum(parameter.numel() for parameter in visual.parameters()) > _MOST_WEIGHTS:
        raise EngineError(f"{backbone} has over {_MOST_WEIGHTS:,} weights, too many for ONNX; choose a smaller tower")
    return visual


def _name_and_weights(backbone: str) -> tuple[str, str | None]:
    if backbone.startswith(("hf-hub:", "local-dir:")):
        return backbone, None
    name, _, weights = backbone.partition(":")
    name, path = name.replace("/", "-"), Path(backbone).expanduser()
    if name not in open_clip.list_models():
        if path.is_dir():
            return f"local-dir:{path}", None
        if path.is_file():
            return DEFAULT_BACKBONE.partition(":")[0], str(path)
        nearest = difflib.get_close_matches(name, open_clip.list_models(), cutoff=0)
        raise EngineError(f"{backbone} is not a file or an open_clip model; did you mean {' or '.join(nearest)}?")
    tags = open_clip.list_pretrained_tags_by_model(name)
    if weights in tags:
        return name, weights
    if weights and Path(weights).expanduser().is_file():
        return name, str(Path(weights).expanduser())
    if tags and not weights:
        return name, "openai" if "openai" in tags else tags[0]
    raise EngineError(f"{backbone} names no weights; after '{name}:' put {' or '.join([*tags, 'a checkpoint file'])}")


def fingerprint(visual: Any, recipe: str) -> str:
    """Taken before any arithmetic, which differs in its last bits between machines."""
    activations = sorted({name for module in visual.modules() if "GELU" in (name := type(module).__name__)})
    digest = hashlib.sha256(f"{recipe} {activations}".encode())
    for name, tensor in sorted(visual.state_dict().items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def is_plain_transformer(visual: Any) -> bool:
    return (
        isinstance(visual, VisionTransformer)
        and visual.attn_pool is None
        and visual.pool_type in ("tok", "avg")
        and all(type(block) is ResidualAttentionBlock for block in visual.transformer.resblocks)
    )


def native_size(visual: Any) -> int:
    return int(visual.image_size if isinstance(visual.image_size, int) else visual.image_size[0])


def cut_down(visual: Any) -> int:
    """Makes a transformer take few patches, stop early and give their mean. Returns the image size that it takes."""
    if not is_plain_transformer(visual):
        return native_size(visual)
    patch = int(visual.patch_size[0])
    side = math.ceil(_SMALL_PIXELS / patch)
    positions = visual.positional_embedding
    grid = positions[1:].T.reshape(1, -1, *visual.grid_size)
    resized = torch.nn.functional.interpolate(grid, (side, side), mode="bicubic").reshape(-1, side * side).T
    visual.positional_embedding = torch.nn.Parameter(torch.cat([positions[:1], resized]), requires_grad=False)
    blocks = visual.transformer.resblocks
    visual.transformer.resblocks = blocks[: math.ceil(len(blocks) * _SMALL_DEPTH)]
    visual.pool_type, visual.ln_post, visual.proj = "avg", torch.nn.Identity(), None
    visual.final_ln_after_pool = False
    return side * patch
