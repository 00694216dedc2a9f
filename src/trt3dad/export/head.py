"""From a tower's features to unit embeddings. This part of the graph is FP32 at every precision."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper

from trt3dad.export.rewriting import add_constant
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.engines import OUTPUT

_DAMPING = 10  # directions that vary less than this many times the average are left nearly as they are


@dataclass(frozen=True)
class Centring:
    """All depth maps look alike to CLIP. This takes out what they share, and damps their few dominant directions."""

    mean: Array
    damping: Array

    @classmethod
    def learn(cls, features: Array) -> "Centring":
        units = _unit(features.astype(np.float64))
        variances, directions = np.linalg.eigh(np.cov(units.T))
        # Turned back into the features' own axes, so that the signs and order of the directions do not matter.
        damping = directions / np.sqrt(1 + variances / (_DAMPING * variances.mean())) @ directions.T
        return cls(units.mean(axis=0).astype(np.float32), damping.astype(np.float32))


def embed(features: Array, centring: Centring | None) -> Array:
    units = _unit(features)
    return _unit((units - centring.mean) @ centring.damping) if centring else units


def append_head(model: onnx.ModelProto, width: int, centring: Centring | None) -> None:
    """Makes the graph end as `embed` does."""
    graph = model.graph
    last = graph.output.pop().name
    if centring:
        graph.node.extend(
            [
                *_unit_nodes(last, "units"),
                helper.make_node("Sub", ["units", add_constant(model, "mean", centring.mean)], ["centred"]),
                helper.make_node("MatMul", ["centred", add_constant(model, "damping", centring.damping)], ["damped"]),
            ]
        )
        last = "damped"
    graph.node.extend(_unit_nodes(last, OUTPUT))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["views", width]))


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _unit_nodes(source: str, target: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("ReduceL2", [source], [f"{source}.length"], axes=[1]),
        helper.make_node("Div", [source, f"{source}.length"], [target]),
    ]
