"""A Hugging Face encoder under `Trainer`. The model returns one loss; nothing else changes."""

import tempfile

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel, Trainer, TrainingArguments

import adversharing as ash

LANGUAGES = ["en", "de", "ja"]


class Classifier(nn.Module):
    def __init__(self, encoder: BertModel) -> None:
        super().__init__()
        width = encoder.config.hidden_size
        self.encoder, self.pool, self.head = encoder, ash.AttentionSum(width), nn.Linear(width, 2)
        self.adversary = ash.DomainAdversary(width, LANGUAGES, scale=ash.Ramp(total_steps=60))

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, language: Tensor, labels: Tensor
    ) -> dict[str, Tensor]:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        out = self.adversary(self.pool(tokens, attention_mask), language)
        logits = self.head(out.features)
        return {"loss": nn.functional.cross_entropy(logits, labels) + out.loss, "logits": logits}


# A tiny encoder and made-up tokens, so that nothing is downloaded. Use from_pretrained instead.
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = Classifier(BertModel(BertConfig(vocab_size=6, num_hidden_layers=1, **sizes)))
rows = [
    {
        "input_ids": [i % 6] * 5,
        "attention_mask": [1, 1, 1, 0, 0],
        "language": i % 3,
        "labels": i % 2,
    }
    for i in range(240)
]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, max_steps=60, learning_rate=3e-3, gradient_accumulation_steps=2, report_to=[]
    )
    trainer = Trainer(model, arguments, train_dataset=rows)
    ash.tie_ramps(model, trainer.create_optimizer())
    trainer.train()
    predicted = trainer.predict(rows)

assert model.adversary.scale.steps == 60
assert (predicted.predictions.argmax(1) == predicted.label_ids).all()
