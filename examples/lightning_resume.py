"""A LightningModule with a critic. The ramp and the critic's own optimizer resume with the rest."""

import tempfile

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import adversharing as ash


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.head = nn.Linear(8, 16), nn.Linear(16, 2)
        self.critic = ash.WassersteinCritic(16, 3, critic_steps=5, scale=ash.Ramp(total_steps=40))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, label, domain = batch
        out = self.critic(self.encoder(x), domain)
        self.log("distance", out.distance)
        return nn.functional.cross_entropy(self.head(out.features), label) + out.loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = torch.optim.AdamW(self.parameters())
        ash.tie_ramps(self, optimizer)
        return optimizer


domain = torch.arange(320) % 3
x = torch.randn(320, 8)
batches = DataLoader(TensorDataset(x + domain[:, None], (x[:, 0] > 0).long(), domain), 32)

with tempfile.TemporaryDirectory() as folder:
    options = {"default_root_dir": folder, "logger": False, "devices": 1}
    first = lightning.Trainer(max_epochs=2, **options)
    first.fit(Model(), batches)

    model, checkpoint = Model(), first.checkpoint_callback.best_model_path
    lightning.Trainer(max_epochs=4, **options).fit(model, batches, ckpt_path=checkpoint)

assert model.critic.scale.steps == 40
