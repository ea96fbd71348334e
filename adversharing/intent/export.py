"""One cell of a trained intent model as a program for inference, with no adversary in it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from adversharing.data.bags import spans
from adversharing.errors import require
from adversharing.intent.classifier import IntentClassifier, table_of


class ExportInputs(NamedTuple):
    features: Tensor
    """`[batch, time, features]`: each token's rows of the embedding table, padded with -1."""
    mask: Tensor


class CellModel(nn.Module):
    """Maps `inputs(texts)` to the logits of `labels`, for one language and task."""

    def __init__(
        self, classifier: IntentClassifier, language: str | None = None, task: str | None = None
    ) -> None:
        super().__init__()
        cell, settings = classifier.cell(language, task), classifier.settings
        self.labels, self.vocabulary = classifier.labels[cell[1]], classifier.vocabulary
        self.part, self.max_tokens = table_of(settings, cell), settings.max_tokens
        self.table, self.cell = classifier.model.table.weight, classifier.one_cell(cell)
        self.eval()

    def inputs(self, texts: Sequence[str]) -> ExportInputs:
        encoded = self.vocabulary.encode(texts, [self.part] * len(texts), self.max_tokens)
        mask = np.arange(encoded.lengths.max(initial=1)) < encoded.lengths[:, None]
        width = encoded.sizes.max(initial=1)
        features = np.full((*mask.shape, width), -1)
        features.flat[spans(np.flatnonzero(mask) * width, encoded.sizes)] = encoded.ids
        return ExportInputs(*(torch.from_numpy(a).to(self.table.device) for a in (features, mask)))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        used = (features >= 0).to(self.table.dtype)[..., None]
        x = (nn.functional.embedding(features.clamp(min=0), self.table) * used).sum(2)
        return self.cell(x * used.sum(2).clamp(min=1).rsqrt(), mask)

    def export(self) -> torch.export.ExportedProgram:
        """For any batch size and length. Loading the program needs `import adversharing`."""
        return torch.export.export(self, self._example(), dynamic_shapes=self._dynamic_shapes())

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes standard ONNX operators only, for any batch size and length."""
        require("onnxscript", "onnx")
        torch.onnx.export(
            self,
            self._example(),
            path,
            dynamic_shapes=self._dynamic_shapes(),
            output_names=["logits"],
            external_data=False,
            verbose=False,
        )

    def _example(self) -> tuple[Tensor, Tensor]:
        features = torch.zeros(3, 5, 7, dtype=torch.int64, device=self.table.device)
        return features, torch.ones_like(features[..., 0], dtype=torch.bool)

    @staticmethod
    def _dynamic_shapes() -> tuple[dict[int, object], ...]:
        free = torch.export.Dim.DYNAMIC
        return dict.fromkeys(range(3), free), dict.fromkeys(range(2), free)
