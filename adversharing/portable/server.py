"""Serves an exported intent model with ONNX Runtime."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from .answers import Menu, answer, check_request, ranked
from .vocabulary import vocabulary_from_json

_TOKENS_AT_ONCE = 1024  # Each is padded to the most features that any has.


class IntentModel:
    """Opens the folder that `adversharing intent export` wrote.

    Args:
        folder: By default the one that this package lies in.
        **session_options: For `onnxruntime.InferenceSession`, such as `providers`.
    """

    def __init__(
        self, folder: str | os.PathLike[str] = Path(__file__).parents[1], **session_options: Any
    ) -> None:
        config, words = (
            json.loads(Path(folder, f"{name}.json").read_bytes())
            for name in ("model", "vocabulary")
        )
        self.vocabulary, self.max_tokens = vocabulary_from_json(words), config["max_tokens"]
        self.cells = {(cell["language"], cell["task"]): cell for cell in config["cells"]}
        self.menu = Menu(config["languages"], config["labels"], self.cells, config["any_language"])
        self.graphs = {
            name: onnxruntime.InferenceSession(Path(folder, name), **session_options)
            for name in ("embedding.onnx", *(cell["graph"] for cell in config["cells"]))
        }

    def predict(
        self,
        texts: str | Sequence[str],
        language: str | None = None,
        task: str | None = None,
        *,
        top: int | None = None,
        threshold: float = 0.0,
    ) -> Any:
        """A `Prediction` for one text, or a list of them for many.

        Args:
            texts: One or many.
            language: Needed only if the model has an encoder for each.
            task: Needed if the model has several.
            top: Gives each text a list of this many predictions at most, the likeliest first.
            threshold: The probability under which a label is None, or left out of such a list.
        """
        check_request(top, threshold)
        listed = [texts] if isinstance(texts, str) else list(texts)
        cell = self.cells[self.menu.cell(language, task)]
        encoded = self.vocabulary.encode(listed, [cell["table"]] * len(listed), self.max_tokens)
        answers: list[Any] = [None] * len(listed)
        for batch in encoded.batches(np.arange(len(listed)), _TOKENS_AT_ONCE):
            features, mask = encoded.padded(batch)
            (x,) = self.graphs["embedding.onnx"].run(None, {"features": features})
            (logits,) = self.graphs[cell["graph"]].run(None, {"x": x, "mask": mask})
            rankings = ranked(logits, self.menu.labels[cell["task"]], top or 1)
            for number, ranking in zip(batch.tolist(), rankings, strict=True):
                answers[number] = answer(ranking, top, threshold)
        return answers[0] if isinstance(texts, str) else answers
