"""One tower's files: graphs for the CPU and the GPU, the embeddings that they must reproduce, and the cohort's."""

import hashlib
import math
from collections.abc import Callable

import numpy as np
import onnx
import torch
from safetensors.numpy import save

from trt3dad.errors import EngineError
from trt3dad.export.backbones import cut_down, fingerprint, is_plain_transformer, load_backbone, native_size
from trt3dad.export.fp16 import to_fp16
from trt3dad.export.head import Centring, append_head, embed
from trt3dad.export.int8 import to_int8
from trt3dad.export.pruning import PrunedTower, images_to_prune
from trt3dad.export.rewriting import copied, observe
from trt3dad.export.solids import solid_views
from trt3dad.export.tracing import GreyTower, LeanTransformer, trace
from trt3dad.runtime.arrays import Array
from trt3dad.runtime.encoders.base import LEAST_COSINE, worst_cosine
from trt3dad.runtime.engines import INPUT, OUTPUT, Graph, Precision, StoredFile, TowerEntry
from trt3dad.runtime.identity.projection import RASTERS
from trt3dad.runtime.identity.settings import TowerName

# Part of the fingerprint: raise a tower's when the solids, the cut, the pruning or the head change what it embeds.
_RECIPES: dict[TowerName, int] = {"small": 2, "paper": 1}
_COHORT_SOLIDS, _INT8_SOLIDS, _PARITY_SOLIDS = 256, 64, 4
_SOLID_VIEWS = 4
_STORED_PROBES = 8


class TowerExport:
    """Nothing here touches the engines folder: `files` holds what is to be written."""

    def __init__(self, name: TowerName, backbone: str, report: Callable[[str], None]) -> None:
        self.name, self.backbone, self.report = name, backbone, report
        self.files: dict[str, bytes] = {}
        report(f"Loading {backbone}")
        visual = load_backbone(backbone)
        self.can_quantise = is_plain_transformer(visual)
        self.fingerprint = fingerprint(visual, f"{name} {_RECIPES[name]} {tuple(RASTERS[name])} grey, not normalised")
        self.size = cut_down(visual) if name == "small" else native_size(visual)

        tower: torch.nn.Module = GreyTower(visual)
        lean = LeanTransformer(visual, self.size) if self.can_quantise else tower
        self.centring, self.cohort = None, None
        if name == "small" and self.can_quantise:
            solids = math.ceil(images_to_prune(visual) / _SOLID_VIEWS)
            report(f"Pruning the tower on {solids} random solids")
            tower = lean = PrunedTower(visual, torch.from_numpy(self._views(solids, seed=0)))
        if name == "small":
            report(f"Centring the tower on {_COHORT_SOLIDS} random solids")
            features = _features(tower, self._views(_COHORT_SOLIDS, seed=0))
            self.centring = Centring.learn(features)
            self.cohort = embed(features, self.centring).reshape(_COHORT_SOLIDS, _SOLID_VIEWS, -1).astype(np.float16)
        self.probes = self._views(_PARITY_SOLIDS, seed=1)
        self.expected = embed(_features(tower, self.probes), self.centring)

        report("Tracing it to ONNX")
        try:
            self.fp32 = trace(lean, self.size)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise EngineError(f"{backbone} cannot be written as ONNX ({cause}); choose another backbone") from error

    def entry(self, precision: Precision | None) -> TowerEntry:
        """A precision that was asked for must hold parity. One that was not gives way to FP32."""
        if precision == "int8" and not self.can_quantise:
            raise EngineError(f"INT8 is for plain vision transformers, not {self.backbone}; leave out --precision")
        int8 = precision == "int8" or (not precision and self.name == "small" and self.can_quantise)
        try:
            fp32 = self._graph("fp32")
        except EngineError as error:
            raise EngineError(f"{error}; choose another backbone") from error
        cpu = self._graph_or(fp32, "int8", required=bool(precision)) if int8 else fp32
        gpu = fp32 if precision == "fp32" else self._graph_or(fp32, "fp16", required=precision == "fp16")
        probes = {INPUT: self.probes[:_STORED_PROBES], OUTPUT: self.expected[:_STORED_PROBES].astype(np.float32)}
        return TowerEntry(
            backbone=self.backbone,
            fingerprint=self.fingerprint,
            image_size=self.size,
            width=self.expected.shape[1],
            cpu=cpu,
            gpu=gpu,
            fp32=fp32,
            probes=self._keep("probes", "safetensors", save(probes)),
            cohort=None if self.cohort is None else self._keep("cohort", "safetensors", save({OUTPUT: self.cohort})),
        )

    def _graph_or(self, fp32: Graph, precision: Precision, required: bool) -> Graph:
        try:
            return self._graph(precision)
        except EngineError as error:
            if required:
                raise EngineError(f"{error}; use --precision fp32") from error
            self.report(f"Using FP32, since {error}")
            return fp32

    def _graph(self, precision: Precision) -> Graph:
        label = precision.upper()
        self.report(f"Making the {label} graph, and comparing it with torch")
        if precision == "int8":
            model = to_int8(self.fp32, self._views(_INT8_SOLIDS if self.centring else _PARITY_SOLIDS, seed=0))
        else:
            model = to_fp16(self.fp32, self.probes) if precision == "fp16" else copied(self.fp32)
        append_head(model, self.expected.shape[1], self.centring)
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise EngineError(f"the {label} graph is not valid ONNX ({str(error).strip()[:300]})") from error

        embeddings = np.concatenate([batch for (batch,) in observe(model, [OUTPUT], self.probes)])
        cosine, least = worst_cosine(embeddings, self.expected), LEAST_COSINE[precision]
        if not cosine >= least:
            raise EngineError(f"the {label} graph does not match torch (cosine {cosine:.5f}, under {least})")
        file = self._keep(precision, "onnx", model.SerializeToString())
        return Graph(**file.model_dump(), precision=precision, cosine=cosine)

    def _views(self, solids: int, seed: int) -> Array:
        return solid_views(solids, seed, self.name, self.size)

    def _keep(self, role: str, suffix: str, content: bytes) -> StoredFile:
        """Named by content, so that a new export never overwrites a file that the old manifest lists."""
        sha256 = hashlib.sha256(content).hexdigest()
        name = f"{self.name}-{role}-{sha256[:16]}.{suffix}"
        self.files[name] = content
        return StoredFile(name=name, size=len(content), sha256=sha256)


def _features(tower: torch.nn.Module, images: Array) -> Array:
    with torch.no_grad():
        return torch.cat([tower(batch) for batch in torch.split(torch.from_numpy(images), 32)]).numpy()
