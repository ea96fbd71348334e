"""What the chat model's report shows."""

from pathlib import Path

import numpy as np
import torch

from adversharing.chat.batches import Batcher
from adversharing.chat.scores import ChatScores
from adversharing.chat.scoring import EvaluationSet
from adversharing.chat.selector import ChatSelector
from adversharing.training.console import Table
from adversharing.training.report import History, pictures, probe_cells, write_report

_MOST_SAMPLES = 1000  # of each language


@torch.no_grad()
def write_chat_report(
    out: Path,
    selector: ChatSelector,
    batcher: Batcher,
    dev: EvaluationSet,
    scores: ChatScores,
    history: History,
) -> None:
    corpus, parts, languages = batcher.corpus, [], []
    for index in np.unique(corpus.language[dev.lines]):
        own = np.flatnonzero(corpus.language[dev.lines] == index)
        own = own[:: -(-len(own) // _MOST_SAMPLES)]
        languages += [corpus.languages[index]] * len(own)
        for chunk in np.array_split(own, -(-len(own) // 128)):
            windows = corpus.windows(dev.lines[chunk], selector.settings.context)
            batch = batcher.batch(
                windows, dev.candidates[chunk, :1], corpus.language[dev.lines[chunk]]
            )
            parts.append(selector.model(batch).context.cpu().numpy())
    vectors, tables = np.concatenate(parts), [scores.table("Dev scores")]
    if len(set(languages)) > 1:
        header = ["probe", "95% interval", "chance"]
        note = "Balanced accuracy of fresh classifiers that guess the language from the context."
        tables.append(
            Table(
                "What the encoder still shows", header, [probe_cells(vectors, languages)], note=note
            )
        )
    drawn = pictures("Contexts", vectors, {"language": languages})
    write_report(out, "Chat model", selector.settings, history, tables, drawn)
