"""Narrows a vision transformer to a ninth of its work, for depth maps, with no labels and no gradients.

The residual stream keeps its principal directions, and each block its most telling heads and neurons. Layer by layer,
least squares then refits what is left, so that the narrow stream tracks the whole tower's on the same images.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from trt3dad.export.tracing import GreyTower, attend, patches_of

# Shares that are kept. Half of this work lost another half point of AUROC.
_STREAM, _HEADS, _NEURONS = 1 / 2, 1 / 3, 1 / 6
_TOKENS_PER_CHANNEL = 27  # the sample that each fit needs
_RANKING_IMAGES = 256
_RIDGE = 0.03  # with less, the fits magnify INT8's rounding


class Layer(nn.Module):
    """Half of a block: attention or the MLP, read from the normalised stream and added back to it."""

    def __init__(self, read: nn.Linear, mix: Callable[[Tensor], Tensor], write: nn.Linear) -> None:
        super().__init__()
        self.norm, self.read, self.mix, self.write = nn.LayerNorm(read.in_features), read, mix, write

    def forward(self, stream: Tensor) -> Tensor:
        added: Tensor = self.write(self.mix(self.read(self.norm(stream))))
        return stream + added


class PrunedTower(nn.Module):
    """Gives its estimate of the whole tower's mean patch token."""

    def __init__(self, visual: Any, images: Tensor) -> None:
        """`visual` has been cut down, and is left as it is."""
        super().__init__()
        self.patch, (self.tokens, width) = int(visual.patch_size[0]), map(int, visual.positional_embedding.shape)
        self.side = math.isqrt(self.tokens - 1)
        embedded, *streams = _streams(visual, images)

        narrow = _principal_basis([embedded], int(width * _STREAM))
        self.embedding = narrow @ visual.conv1.weight.sum(dim=1).flatten(1)  # the three channels are equal
        self.offsets = visual.positional_embedding @ narrow.T
        self.offsets[0] += narrow @ visual.class_embedding
        self.norm = nn.LayerNorm(len(narrow)).requires_grad_(False)

        basis = _principal_basis(streams, len(narrow))
        entering = self._embedded(images).flatten(0, 1)
        self.enter = _fit(entering, linear(streams[0], basis))
        stream, self.layers = self.enter(entering), nn.Sequential()
        halves = [(block, is_mlp) for block in visual.transformer.resblocks for is_mlp in (False, True)]
        for (block, is_mlp), before, after in zip(halves, streams, streams[1:], strict=False):
            normalised = self.norm(stream)
            widen = _fit(normalised, (block.ln_2 if is_mlp else block.ln_1)(before))
            choose = _best_neurons if is_mlp else _best_heads
            read, mix = choose(block, widen, normalised[: _RANKING_IMAGES * self.tokens], basis, self.tokens)
            hidden = mix(read(normalised))
            write = _fit(hidden, linear(after, basis) - stream)
            stream = stream + write(hidden)
            self.layers.append(Layer(read, mix, write))
        patches = torch.arange(len(stream)) % self.tokens > 0
        self.leave = _fit(stream[patches], streams[-1][patches])

    def _embedded(self, images: Tensor) -> Tensor:
        patches = patches_of(images, self.side, self.patch).reshape(-1, self.tokens - 1, self.patch**2)
        embedded = patches @ self.embedding.T
        normalised: Tensor = self.norm(torch.cat([embedded[:, :1] * 0, embedded], dim=1) + self.offsets)
        return normalised

    def forward(self, images: Tensor) -> Tensor:
        width = len(self.embedding)
        stream = self.layers(_unrounded(self.enter, self._embedded(images)).reshape(-1, width))
        return _unrounded(self.leave, stream.reshape(-1, self.tokens, width)[:, 1:].mean(dim=1))


def images_to_prune(visual: Any) -> int:
    tokens, width = visual.positional_embedding.shape
    return math.ceil(_TOKENS_PER_CHANNEL * int(width) / int(tokens))


def _streams(visual: Any, images: Tensor) -> list[Tensor]:
    """One row a token: what enters each of the tower's LayerNorms, from the first to the one after the last block."""
    blocks = visual.transformer.resblocks
    norms = [visual.ln_pre, *(norm for block in blocks for norm in (block.ln_1, block.ln_2)), visual.ln_post]
    seen: dict[nn.Module, list[Tensor]] = {norm: [] for norm in norms}
    hooks = [norm.register_forward_pre_hook(lambda norm, given: seen[norm].append(given[0])) for norm in norms]
    for batch in torch.split(images, 32):
        GreyTower(visual)(batch)
    for hook in hooks:
        hook.remove()
    return [torch.cat(seen.pop(norm)).flatten(0, 1) for norm in norms]


def _principal_basis(streams: list[Tensor], width: int) -> Tensor:
    """(width, channels). The rows sum to zero, so that a LayerNorm takes nothing from the narrow stream."""
    samples = (nn.functional.layer_norm(stream[::3], stream.shape[1:]) for stream in streams)
    directions = torch.linalg.eigh(sum((sample.T @ sample).double() for sample in samples))[1][:, 1 - width :]
    # Cosines spread each direction over all channels, which INT8 likes, and are orthogonal to a constant.
    cosines = torch.cos(torch.outer(torch.arange(width) + 0.5, torch.arange(1, width)) * math.pi / width)
    basis: Tensor = cosines * math.sqrt(2 / width) @ directions.float().T
    return basis


def _best_neurons(
    block: Any, widen: nn.Linear, sample: Tensor, basis: Tensor, tokens: int
) -> tuple[nn.Linear, Callable[[Tensor], Tensor]]:
    """Those whose activation's spread, times the length of what they write, is largest."""
    mlp = block.mlp
    read = _composed(mlp.c_fc.weight, mlp.c_fc.bias, widen)
    worth = _variation(mlp.gelu(read(sample)), tokens).norm(dim=0) * (basis @ mlp.c_proj.weight).norm(dim=0)
    kept = _largest(worth, _NEURONS)
    return _linear(read.weight[kept], read.bias[kept]), mlp.gelu


def _best_heads(
    block: Any, widen: nn.Linear, sample: Tensor, basis: Tensor, tokens: int
) -> tuple[nn.Linear, Callable[[Tensor], Tensor]]:
    """Those that write most of what differs between images."""
    attention, heads, head_width = block.attn, block.attn.num_heads, block.attn.head_dim
    read = _composed(attention.in_proj_weight, attention.in_proj_bias, widen)
    mixed = _variation(attend(read(sample), tokens, heads, head_width), tokens).reshape(-1, heads, head_width)
    writes = (basis @ attention.out_proj.weight).unflatten(1, (heads, head_width))
    kept = _largest(torch.einsum("thc,whc->htw", mixed, writes).square().sum(dim=(1, 2)), _HEADS)
    rows = torch.arange(len(read.bias)).reshape(3, heads, head_width)[:, kept].flatten()
    mix = partial(attend, tokens=tokens, heads=len(kept), head_width=head_width)
    return _linear(read.weight[rows], read.bias[rows]), mix


def _variation(rows: Tensor, tokens: int) -> Tensor:
    """Each row less its token's mean over the images."""
    by_image = rows.reshape(-1, tokens, rows.shape[1])
    return (by_image - by_image.mean(dim=0)).flatten(0, 1)


def _largest(worth: Tensor, share: float) -> Tensor:
    return worth.topk(math.ceil(share * len(worth))).indices.sort().values


def _fit(inputs: Tensor, targets: Tensor) -> nn.Linear:
    """Ridge regression."""
    centre, target_centre = inputs.mean(dim=0), targets.mean(dim=0)
    centred = inputs - centre
    gram = (centred.T @ centred).double()
    gram += _RIDGE * gram.diag().mean() * torch.eye(len(gram))
    weight = torch.linalg.solve(gram, (centred.T @ (targets - target_centre)).double()).float().T
    return _linear(weight, target_centre - weight @ centre)


def _unrounded(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """As a product and a sum, which INT8 leaves alone. The first and last layers are cheap, and the most sensitive."""
    return inputs @ layer.weight.T + layer.bias


def _composed(weight: Tensor, bias: Tensor, first: nn.Linear) -> nn.Linear:
    return _linear(weight @ first.weight, weight @ first.bias + bias)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = (nn.Parameter(each.contiguous(), requires_grad=False) for each in (weight, bias))
    return layer
