"""skada's deep methods: its own losses and default weights, on our encoder and steps."""

import torch
from skada.deep import CDANLoss, DANNLoss, DeepCoralLoss, MCCLoss
from skada.deep.modules import DomainClassifier
from torch import Tensor, nn

from benchmarks.adaptation.networks import BATCH, WIDTH, Method

_LOSSES = {"DANN": DANNLoss, "CDAN": CDANLoss, "DeepCORAL": DeepCoralLoss, "MCC": MCCLoss}


class Peer(Method):
    def __init__(self, name: str, classes: int, domains: int) -> None:
        super().__init__(classes, domains)
        self.name, self.criterion, self.discriminator = name, _LOSSES[name](), None
        if name in ("DANN", "CDAN"):
            self.discriminator = DomainClassifier(WIDTH * (classes if name == "CDAN" else 1))
            # As shipped it ends in a softmax over one logit, which sends no gradient at all.
            self.discriminator.classifier[-1] = nn.Sigmoid()

    def loss(self, features: Tensor, domain: Tensor, labels: Tensor) -> Tensor:
        logits = self.classifier(features)
        parts = {"y_pred": logits, "features": features}
        if self.discriminator is not None:
            if self.name == "CDAN":
                features = torch.bmm(logits[:, :, None], features[:, None]).flatten(1)
            parts["domain_pred"] = self.discriminator(features)
        arguments = {f"{key}_s": part[:BATCH] for key, part in parts.items()}
        arguments |= {f"{key}_t": part[BATCH:] for key, part in parts.items()}
        task = nn.functional.cross_entropy(logits[:BATCH], labels[:BATCH])
        return task + self.criterion(**arguments)
