"""A trained intent model as programs for inference, with no adversary in them."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from adversharing import portable
from adversharing.errors import InputError, require
from adversharing.intent.classifier import IntentClassifier
from adversharing.intent.examples import table_of

_FREE = torch.export.Dim.DYNAMIC
_README = """# An exported intent model

Install what `requirements.txt` lists. Then, with this folder on Python's path:

    from intent_model.server import IntentModel

    label, probability = IntentModel().predict("some text", task={task!r})
"""


class ExportInputs(NamedTuple):
    features: Tensor
    """`[batch, time, features]`: each token's rows of the embedding table, padded with -1."""
    mask: Tensor


class _Embedding(nn.Module):
    """`embed_bags`, for padded features and in standard operators."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = table

    def forward(self, features: Tensor) -> Tensor:
        used = (features >= 0).to(self.table.dtype)[..., None]
        x = (nn.functional.embedding(features.clamp(min=0), self.table) * used).sum(2)
        return x * used.sum(2).clamp(min=1).rsqrt()


class CellModel(nn.Module):
    """One language and task as a module, which maps `inputs(texts)` to the logits of `labels`.

    Args:
        classifier: A trained model.
        language: Needed only if the model has an encoder for each.
        task: Needed if the model has several.

    Example:
        >>> from adversharing import intent
        >>> rows = [{"text": f"{w} {i}", "label": w} for w in ("yes", "no") for i in range(9)]
        >>> model = intent.train(rows, min_steps=40, quiet=True)
        >>> cell = intent.CellModel(model)
        >>> cell(*cell.inputs(["yes please", "no"])).shape
        torch.Size([2, 2])
    """

    def __init__(
        self, classifier: IntentClassifier, language: str | None = None, task: str | None = None
    ) -> None:
        super().__init__()
        cell, settings = classifier.cell(language, task), classifier.settings
        self.labels, self.vocabulary = classifier.labels[cell[1]], classifier.vocabulary
        self.part, self.max_tokens = table_of(settings, cell), settings.max_tokens
        self.embedding, self.cell = (
            _Embedding(classifier.model.table.weight),
            classifier.one_cell(cell),
        )
        self.eval()

    def inputs(self, texts: Sequence[str]) -> ExportInputs:
        """The two tensors that the module, and any program exported from it, is called with."""
        encoded = self.vocabulary.encode(texts, [self.part] * len(texts), self.max_tokens)
        arrays, device = encoded.padded(np.arange(len(texts))), self.embedding.table.device
        return ExportInputs(*(torch.from_numpy(array).to(device) for array in arrays))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.cell(self.embedding(features), mask)

    def export(self) -> torch.export.ExportedProgram:
        """For any batch size and length. Loading the program needs `import adversharing`."""
        example = _example(self.embedding.table)
        return torch.export.export(self, example, dynamic_shapes=_dynamic_shapes(example))

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes standard ONNX operators only, for any batch size and length."""
        _write_onnx(self, _example(self.embedding.table), path, "logits")


def export(classifier: IntentClassifier, out: str | os.PathLike[str]) -> None:
    """Writes a folder that serves the model with ONNX Runtime, without torch or adversharing.

    It holds the graphs, the labels, and a small Python package that turns text into their inputs.

    Args:
        classifier: A trained model.
        out: A folder that is new or empty.

    Example:
        >>> from adversharing import intent
        >>> rows = [{"text": f"{w} {i}", "label": w} for w in ("yes", "no") for i in range(9)]
        >>> model = intent.train(rows, min_steps=40, quiet=True)
        >>> intent.export(model, "served")
        >>> import os
        >>> "server.py" in os.listdir("served/intent_model")
        True
    """
    out = Path(out).resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty; export to a new folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # so that `out` is never half made
        draft = Path(scratch, "draft")
        _write_folder(classifier, draft)
        out.mkdir(exist_ok=True)
        for path in list(draft.iterdir()):
            path.replace(out / path.name)


def _write_folder(classifier: IntentClassifier, out: Path) -> None:
    source, no_caches = Path(portable.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, out / "intent_model", ignore=no_caches)
    menu, settings, table = classifier.menu, classifier.settings, classifier.model.table.weight
    embedding, (features, mask) = _Embedding(table).eval(), _example(table)
    _write_onnx(embedding, (features,), out / "embedding.onnx", "x")
    cells = []
    for number, cell in enumerate(sorted({menu.cell(*cell) for cell in menu.served})):
        graph, example = f"cell-{number}.onnx", (embedding(features).detach(), mask)
        _write_onnx(classifier.one_cell(cell).eval(), example, out / graph, "logits")
        part = table_of(settings, cell)
        cells.append({"language": cell[0], "task": cell[1], "graph": graph, "table": part})
    config: dict[str, object] = {"languages": menu.languages, "labels": menu.labels, "cells": cells}
    config |= {"any_language": menu.any_language, "max_tokens": settings.max_tokens}
    for name, text in {
        "model.json": json.dumps(config, indent=2, ensure_ascii=False),
        "vocabulary.json": json.dumps(classifier.vocabulary.to_json()),
        "requirements.txt": "numpy>=2\nonnxruntime\ntokenizers>=0.21,<1\n",
        "README.md": _README.format(task=cells[0]["task"]),
    }.items():
        (out / name).write_text(text, "utf-8")


def _example(table: Tensor) -> tuple[Tensor, Tensor]:
    features = torch.zeros(3, 5, 7, dtype=torch.int64, device=table.device)
    return features, torch.ones_like(features[..., 0], dtype=torch.bool)


def _dynamic_shapes(example: tuple[Tensor, ...]) -> tuple[dict[int, object], ...]:
    """Every size is free but the width of embedded tokens."""
    return tuple(dict.fromkeys(range(t.dim() - t.is_floating_point()), _FREE) for t in example)


def _write_onnx(
    module: nn.Module, example: tuple[Tensor, ...], path: str | os.PathLike[str], output: str
) -> None:
    require("onnxscript", "onnx")
    torch.onnx.export(
        module,
        example,
        path,
        dynamic_shapes=_dynamic_shapes(example),
        output_names=[output],
        external_data=False,
        verbose=False,
    )
