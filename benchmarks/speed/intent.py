"""The first paper's model at its sizes: a whole training step, and predicting one utterance."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from adversharing.data.bags import bags_of
from adversharing.intent.classifier import IntentClassifier
from adversharing.intent.settings import PRESETS
from adversharing.models.embeddings import Bags, SparseTable
from adversharing.models.intent import IntentModel
from adversharing.portable.encoded import EncodedTexts
from adversharing.portable.vocabulary import LearnedVocabulary
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup
from benchmarks.speed.steps import BATCHES, Loss, step_case

# The rate is low only so that thousands of steps on noise stay finite.
SETTINGS = PRESETS["paper"].updated(learning_rate=1e-4, table_learning_rate=1e-4)
LANGUAGES, LABELS = ["en", "ja"], {"act": 28, "question": 15, "topic": 168}
_WORDS = 5000  # of each language


class Batch(NamedTuple):
    bags: Bags
    ids: Tensor
    language: Tensor
    task: Tensor
    labels: Tensor


class PlainModel(nn.Module):
    """Ours with torch's own layers in place of the blocks, and without recurrent dropout."""

    def __init__(self, ours: Any, bilstm: Callable[[Any], nn.Module]) -> None:
        super().__init__()
        grid, self.dropout = ours.grid, nn.Dropout(SETTINGS.dropout)
        self.table = nn.Embedding.from_pretrained(ours.table.weight.clone(), False, sparse=True)
        self.lower = nn.ModuleList(bilstm(grid.rows[name].lstm) for name in LANGUAGES)
        self.upper = nn.ModuleList(bilstm(grid.columns[name].lstm) for name in LABELS)
        judges = [grid.row_adversaries[name].objectives[0] for name in LANGUAGES]
        judges += [grid.column_adversaries[name].objectives[0] for name in LABELS]
        heads = [*zip(ours.attentions, ours.outputs, strict=True)]
        heads += [(judge.attention, judge.output) for judge in judges]
        self.heads = nn.ModuleList(
            nn.ParameterList(p.detach().clone() for part in head for p in part.parameters())
            for head in heads
        )

    def head(self, number: int, x: Tensor, mask: Tensor | None) -> Tensor:
        *pooling, weight, bias = self.heads[number].parameters()
        pool: Callable[..., Tensor] = (
            plain.gathered_attention if x.is_cpu and mask is not None else plain.attention
        )
        return nn.functional.linear(pool(x, mask, *pooling), weight, bias)

    def loss(self, batch: Batch) -> Tensor:
        device, losses = batch.ids.device, []
        mask, lengths, h = batch.bags.mask.to(device), batch.bags.mask.sum(1), None

        def judged(number: int, x: Tensor, mask: Tensor, truth: Tensor) -> Tensor:
            return cross_entropy(self.head(number, x, mask), truth.to(device), reduction="sum")

        for i, lstm in enumerate(self.lower):
            own = (batch.language == i).nonzero()[:, 0]
            time, rows = int(lengths[own].max()), own.to(device)
            real = mask[rows, :time]
            x = self.dropout(self.table(batch.ids[rows, :time]))
            y = lstm(x, real)
            h = y.new_zeros(*mask.shape, y.shape[2]) if h is None else h
            h[:, :time].index_copy_(0, rows, y)
            guess = judged(len(LABELS) + i, plain.Reverse.apply(y), real, batch.task[own])
            losses.append(SETTINGS.task_adversary * guess)
        assert h is not None
        for j, lstm in enumerate(self.upper):
            own = (batch.task == j).nonzero()[:, 0]
            time, rows = int(lengths[own].max()), own.to(device)
            real = mask[rows, :time]
            u = lstm(h[:, :time].index_select(0, rows), real)
            guess = judged(j - len(LABELS), plain.Reverse.apply(u), real, batch.language[own])
            losses += [judged(j, u, real, batch.labels[rows]), SETTINGS.language_adversary * guess]
        return torch.stack(losses).sum()


def _our_loss(model: IntentModel, batch: Batch) -> Tensor:
    output = model(batch.bags, batch.language, batch.task)
    losses = [cross_entropy(y, batch.labels[rows], reduction="sum") for rows, y in output.logits]
    return torch.stack(losses).sum() + len(batch.labels) * output.grid.loss


def _classifier(device: torch.device) -> IntentClassifier:
    names = ["", *(f"w{number}" for number in range(1, _WORDS))]
    classifier = IntentClassifier(
        SparseTable(torch.randn(len(LANGUAGES) * _WORDS, SETTINGS.embedding_size) * 0.3),
        LearnedVocabulary(False, dict.fromkeys(LANGUAGES, names), folds=True),
        [(language, task) for language in LANGUAGES for task in LABELS],
        {task: [str(label) for label in range(count)] for task, count in LABELS.items()},
        SETTINGS,
    )
    classifier.model.to(device)
    return classifier


def _batch(setup: Setup, size: int) -> Batch:
    rng, lengths = setup.rng, shapes.lengths(setup.rng, size, shapes.UTTERANCES)
    task, language = np.divmod(np.arange(size) * 6 // size, 2)
    ids = shapes.words(rng, (size, lengths.max()), _WORDS) + language[:, None] * _WORDS
    texts = EncodedTexts((row[:n, None] for row, n in zip(ids, lengths, strict=True)), 256)
    return Batch(
        bags_of(texts, np.arange(size), rng).to(setup.device),
        torch.tensor(ids, device=setup.device),
        torch.tensor(language),
        torch.tensor(task),
        torch.tensor(rng.integers(15, size=size), device=setup.device),
    )


def cases(setup: Setup) -> Iterator[Case]:
    for size in (32,) if setup.quick else (32, 128):
        batches = [_batch(setup, size) for _ in range(BATCHES)]
        tokens = sum(int(batch.bags.mask.sum()) for batch in batches)
        operations = 6 * tokens * (1600 * (128 + 200) + 1600 * (400 + 200) + 3 * 400**2)
        for dtype in setup.dtypes:
            ours = _classifier(setup.device).model
            models: dict[str, tuple[nn.Module, Loss]] = {OURS: (ours, partial(_our_loss, ours))}
            for name, bilstm in plain.BILSTMS.items():
                theirs = PlainModel(ours, bilstm).to(setup.device)
                models[name] = theirs, theirs.loss
            yield step_case("intent step", str(size), models, batches, SETTINGS, dtype, operations)
    for length in (6, 12, 30):
        yield _prediction(setup, length)


def _prediction(setup: Setup, length: int) -> Case:
    classifier = _classifier(setup.device)
    classifier.model.eval()
    model = PlainModel(classifier.model, plain.PackedBiLSTM).to(setup.device).eval()
    numbers = {f"w{number}": number for number in range(_WORDS)}
    text = " ".join(f"w{number + 1}" for number in shapes.words(setup.rng, length, _WORDS - 1))

    @torch.inference_mode()
    def theirs() -> tuple[int, float]:
        ids = torch.tensor([[numbers[word] for word in text.split()]], device=setup.device)
        u = model.upper[0](model.lower[0](model.table(ids), None), None)
        chance, label = model.head(0, u, None)[0].softmax(0).max(0)
        return int(label), float(chance)

    contenders: dict[str, Any] = {OURS: partial(classifier.predict, text, "en", "act")}
    contenders["nn.LSTM"] = theirs
    results = {name: [torch.tensor(float(v)) for v in work()] for name, work in contenders.items()}
    return Case("predicting one utterance", f"{length} words", contenders, dict(results))
