"""Makes the model that a run starts with: a fresh one, or a saved one grown to fit new rows."""

import copy
from collections.abc import Sequence

import torch

from adversharing.data.utterances import Utterance
from adversharing.errors import InputError
from adversharing.intent.classifier import IntentClassifier
from adversharing.intent.examples import table_of
from adversharing.intent.settings import IntentSettings
from adversharing.intent.splits import cell_of, inventory
from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import PretrainedEncoder, download
from adversharing.portable.vocabulary import LearnedVocabulary, PretrainedVocabulary, Vocabulary

SHAPE = {
    *("embedding_size", "hidden_size", "residual", "bottleneck", "vector_size", "features"),
    *("share_tasks", "share_languages", "one_lower_encoder", "private"),
}
"""The settings that a saved model's weights depend on."""


def build(
    rows: Sequence[Utterance],
    settings: IntentSettings,
    encoder: str | None,
    start: IntentClassifier | None,
) -> IntentClassifier:
    cells, labels = inventory(rows, start, settings.exact_labels)
    vocabulary: Vocabulary
    pretrained = None
    if start is not None and start.pretrained is not None:
        vocabulary, pretrained = start.vocabulary, copy.deepcopy(start.pretrained).cpu()
        table = SparseTable(start.model.table.weight.cpu(), frozen=True)
    elif encoder is not None:
        if not settings.share_tasks:
            raise InputError(
                "a pretrained encoder is shared by all tasks; share_tasks cannot be off"
            )
        body, vectors, tokenizer, max_tokens = download(encoder)
        settings = settings.updated(max_tokens=min(settings.max_tokens, max_tokens))
        vocabulary, table = (
            PretrainedVocabulary(tokenizer, len(vectors)),
            SparseTable(vectors, frozen=True),
        )
        pretrained = PretrainedEncoder(body)
        pretrained.check(vectors, narrow=settings.precision != "fp32")
    else:
        vocabulary, table = _learned(rows, settings, start)
    learns = settings.learns_from_unlabelled
    adapted = {cell_of(row)[1] for row in rows if learns and row.label is None}
    adapted = {task for task in adapted if len(labels[task]) > 1}
    built = IntentClassifier(
        table, vocabulary, cells, labels, settings, pretrained, sorted(adapted)
    )
    if start is not None:
        _may_overwrite(built, start)
    return built


def _learned(
    rows: Sequence[Utterance], settings: IntentSettings, start: IntentClassifier | None
) -> tuple[LearnedVocabulary, SparseTable]:
    old = None if start is None else start.vocabulary
    assert old is None or isinstance(old, LearnedVocabulary)
    vocabulary = LearnedVocabulary.count(
        [row.text for row in rows],
        [table_of(settings, cell_of(row)) for row in rows],
        ngrams=settings.features == "ngrams",
        min_count=settings.min_count,
        max_tokens=settings.max_tokens,
        start=old,
    )
    vectors = torch.randn(len(vocabulary), settings.embedding_size) * settings.embedding_spread
    if start is not None and old is not None:
        places = [vocabulary.ids[part][name] for part in old.ids for name in old.features[part]]
        vectors[places] = start.model.table.weight.detach().cpu()
    return vocabulary, SparseTable(vectors)


@torch.no_grad()
def _may_overwrite(new: IntentClassifier, old: IntentClassifier) -> None:
    """Copies every encoder that both have, and each label's output weights."""
    for cell in old.cells:
        ours, theirs = new.one_cell(cell), old.one_cell(cell)
        width = theirs.output.in_features
        if ours.output.in_features != width:
            raise InputError(
                "a second language would give the model to start from private encoders, which "
                "its classifiers cannot read; train afresh"
            )
        for name in ("lower", "upper", "private", "attention"):
            if (module := getattr(theirs, name)) is not None:
                getattr(ours, name).load_state_dict(module.state_dict())
        number = {label: i for i, label in enumerate(new.labels[cell[1]])}
        places = [number[label] for label in old.labels[cell[1]]]
        ours.output.weight[places] = theirs.output.weight.cpu()
        ours.output.bias[places] = theirs.output.bias.cpu()
