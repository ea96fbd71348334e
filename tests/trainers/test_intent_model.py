"""The model is the paper's."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from adversharing import intent
from adversharing.data.bags import bags_of
from adversharing.data.utterances import read_labelled
from adversharing.errors import InputError
from adversharing.intent.settings import PRESETS, table_3_condition
from adversharing.intent.stage import IntentStage
from adversharing.models.embeddings import SparseTable
from adversharing.models.intent import IntentModel
from adversharing.ops.attention_sum import op as attention_sum
from adversharing.ops.recurrent import op as recurrent
from adversharing.portable.encoded import EncodedTexts
from tests.trainers.tiny import train_intent

LANGUAGES, TASKS, ALPHA, BETA = ["en", "ja"], ["act", "topic"], 0.3, 0.7
CELLS = [(language, task) for language in LANGUAGES for task in TASKS]
SMALL = PRESETS["paper"].updated(
    embedding_size=3,
    hidden_size=2,
    dropout=0,
    recurrent_dropout=0,
    task_adversary=ALPHA,
    language_adversary=BETA,
)


def build(settings, cells=CELLS):
    return IntentModel(SparseTable(torch.randn(9, 3)), cells, dict.fromkeys(TASKS, 3), settings)


def test_equations_22_to_28():
    model, rng = build(SMALL), np.random.default_rng(0)
    grid, texts = model.grid, [rng.integers(9, size=rng.integers(1, 6)) for _ in range(11)]
    row, column, label = (torch.tensor(rng.integers(n, size=11)) for n in (2, 2, 3))
    output = model(
        bags_of(EncodedTexts([text[:, None] for text in texts], 9), np.arange(11)), row, column
    )
    summed = sum(
        cross_entropy(logits, label[places], reduction="sum") for places, logits in output.logits
    )
    (summed + 11 * output.grid.loss).backward()

    def loss(attention, linear, x, truth):
        return cross_entropy(
            linear(attention_sum.reference(x, *attention.parameters())[0]), truth[None]
        )

    l_o = l_x = l_y = 0
    for text, i, j, y in zip(texts, row, column, label, strict=True):  # no reversal here
        h = recurrent.reference(
            "lstm", model.table.weight[text][None], [*grid.rows[LANGUAGES[i]].parameters()]
        )
        u = recurrent.reference("lstm", h, [*grid.columns[TASKS[j]].parameters()])
        l_o += loss(model.attentions[j], model.outputs[j], u, y)
        l_x += loss(*grid.row_adversaries[LANGUAGES[i]].objectives[0].children(), h, j)
        l_y += loss(*grid.column_adversaries[TASKS[j]].objectives[0].children(), u, i)

    checked = 0
    for modules, objective in (
        ([model.attentions, model.outputs], l_o),
        ([grid.column_adversaries], BETA * l_y),
        ([grid.columns], l_o - BETA * l_y),
        ([grid.row_adversaries], ALPHA * l_x),
        ([grid.rows, model.table], l_o - ALPHA * l_x - BETA * l_y),
    ):
        parameters = [parameter for module in modules for parameter in module.parameters()]
        expected = torch.autograd.grad(objective, parameters, retain_graph=True)
        torch.testing.assert_close([p.grad.to_dense() for p in parameters], list(expected))
        checked += len(parameters)
    assert checked == len(list(model.parameters()))


@pytest.mark.parametrize(
    ("number", "counts"),
    list(enumerate(["4400", "2400", "2420", "4200", "4202", "2200", "2220", "2202", "2222"], 1)),
)
def test_table_3_s_encoders_and_adversaries(number, counts):
    grid = build(table_3_condition(number, SMALL)).grid
    parts = grid.rows, grid.columns, grid.row_adversaries, grid.column_adversaries
    assert "".join(str(len(list(part.children()))) for part in parts) == counts


def test_a_row_or_column_with_one_domain_has_no_adversary():
    grid = build(SMALL, CELLS[:3]).grid
    assert (list(grid.row_adversaries), list(grid.column_adversaries)) == (["en"], ["act"])


ENCODERS = {
    "deberta-v2": {"conv_kernel_size": 3},
    "xlnet": {"d_head": 4, "d_inner": 8},
    "longformer": {"attention_window": 4},
    "xmod": {"default_language": "en_XX"},
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_unusual_encoder_trains_or_is_refused_at_once(tmp_path, tiny_encoder, kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 10}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=1, **sizes, **ENCODERS[kind])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    try:
        outcome = train_intent(encoder=str(tmp_path), epochs=1).predict("play", task="act").label
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith("the encoder cannot run") or " " not in outcome


@pytest.mark.parametrize(
    ("label", "changes", "expected"),
    [
        ("a", {}, (0, 0.35)),
        (None, {}, (0.15, 0.6)),
        (None, {"self_training": False}, (0, 0.35)),
        (None, {"word_dropout": 0.3, "self_training_start": 0.1}, (0.3, 0.1)),
    ],
)
def test_a_pretrained_encoder_self_trains_late_and_with_noise(
    tiny_encoder, label, changes, expected
):
    rows = [{"text": f"play {i}", "label": "ab"[i % 2]} for i in range(8)]
    rows.append({"text": "rain", "label": label})
    model = intent.train(rows, encoder=tiny_encoder, epochs=1, quiet=True, **changes)
    assert (model.settings.word_dropout, model.settings.self_training_start) == expected
    if label is None and model.settings.self_training:
        assert model.model.outputs[0].recipe.start == expected[1]


def test_each_text_has_its_own_word_dropout():
    encoded = EncodedTexts([[[1], [2, 3]] * 500, [[4]] * 1000], 1000)
    bags = bags_of(encoded, np.array([1, 0]), np.random.default_rng(0), 0, np.array([0.4, 0]))
    counts = bags.distinct[bags.features].bincount().tolist()
    assert counts[1:] == [500, 500, 500, pytest.approx(600, abs=50)]


@pytest.mark.parametrize(("self_training", "rate", "table_rate"), [(1, 0.4, 0.03), (0, 0.1, 0.1)])
def test_only_guessed_rows_get_the_heavier_noise(self_training, rate, table_rate):
    rows = [{"text": f"play {i}", "label": "ab"[i % 2]} for i in range(8)]
    model = intent.train(
        rows, unlabelled=[{"text": "rain"}], self_training=self_training, epochs=1, quiet=True
    )
    labelled = read_labelled(rows[:2], intent.Layout())
    examples = model.examples([*labelled, labelled[0]._replace(label=None)], quiet=True)
    stage = IntentStage(model, examples, labelled, examples)
    assert stage.word_dropouts.tolist() == [0.1, 0.1, rate]
    assert model.settings.table_learning_rate == table_rate
