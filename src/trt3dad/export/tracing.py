"""From an open_clip tower to an FP32 ONNX graph of grey images."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from trt3dad.runtime.engines import INPUT

OPSET = 17
FEATURES = "features"


class GreyTower(nn.Module):
    """open_clip's own code, with the one channel repeated and nothing normalised."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        output = self.visual(torch.stack([images] * 3, dim=1))
        features: Tensor = output[0] if isinstance(output, tuple) else output  # CoCa adds its tokens
        return features


class LeanTransformer(nn.Module):
    """The same function as open_clip's, for less work."""

    def __init__(self, visual: Any, size: int) -> None:
        super().__init__()
        self.visual = visual
        self.patch = int(visual.patch_size[0])
        self.side = size // self.patch
        self.tokens, self.width = map(int, visual.positional_embedding.shape)
        self.patch_weight = visual.conv1.weight.sum(dim=1).flatten(1)  # the three channels are equal
        self.offsets = visual.positional_embedding.clone()
        self.offsets[0] += visual.class_embedding

    def forward(self, images: Tensor) -> Tensor:
        visual, side = self.visual, self.side
        embedded = (patches_of(images, side, self.patch) @ self.patch_weight.T).reshape(-1, side * side, self.width)
        with_class_token = torch.cat([embedded[:, :1] * 0, embedded], dim=1)
        x = visual.ln_pre((with_class_token + self.offsets).reshape(-1, self.width))

        *blocks, last = visual.transformer.resblocks
        for block in blocks:
            x = self._block(block, x)
        pooled = slice(0, 1) if visual.pool_type == "tok" else slice(1, self.tokens)
        x = self._block(last, x, pooled).reshape(-1, pooled.stop - pooled.start, self.width)
        features: Tensor = (
            visual.ln_post(x.mean(dim=1)) if visual.final_ln_after_pool else visual.ln_post(x).mean(dim=1)
        )
        return features if visual.proj is None else features @ visual.proj

    def _block(self, block: Any, x: Tensor, wanted: slice | None = None) -> Tensor:
        """Takes and gives one row a token. All tokens are attended to, and only the `wanted` ones are computed."""
        attention = block.attn
        joined = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
        attended = attend(joined, self.tokens, attention.num_heads, attention.head_dim, wanted)
        if wanted:
            x = x.reshape(-1, self.tokens, self.width)[:, wanted].reshape(-1, self.width)
        written: Tensor = block.ls_1(attention.out_proj(attended))
        x = x + written
        mixed: Tensor = block.ls_2(block.mlp(block.ln_2(x)))
        return x + mixed


def patches_of(images: Tensor, side: int, patch: int) -> Tensor:
    return images.reshape(-1, side, patch, side, patch).transpose(2, 3).reshape(-1, patch * patch)


def attend(joined: Tensor, tokens: int, heads: int, head_width: int, wanted: slice | None = None) -> Tensor:
    """From each token's queries, keys and values. Spelled out: TensorRT has miscompiled torch's fused attention."""
    by_head = joined.reshape(-1, tokens, 3 * heads, head_width).transpose(1, 2)
    queries, keys, values = torch.split(by_head, heads, dim=1)
    queries = queries[:, :, wanted] if wanted else queries
    weights = ((queries * head_width**-0.5) @ keys.transpose(2, 3)).softmax(dim=-1)
    attended: Tensor = (weights @ values).transpose(1, 2).reshape(-1, heads * head_width)
    return attended


def trace(module: nn.Module, size: int) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's guesses; the parity check settles them
        torch.onnx.export(
            module.eval(),
            (torch.ones(2, size, size),),
            file,
            input_names=[INPUT],
            output_names=[FEATURES],
            dynamic_axes={INPUT: {0: "views"}, FEATURES: {0: "views"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())
