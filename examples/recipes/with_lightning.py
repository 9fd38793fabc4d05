"""Each site trains a LightningModule with Lightning's own Trainer.

pip install lightning
"""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedga_secure as fedga


class Classifier(lightning.LightningModule):
    """An ordinary LightningModule, which knows nothing of the federation."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))

    def training_step(self, batch):
        x, y = batch
        return nn.functional.cross_entropy(self.layers(x), y)

    def validation_step(self, batch):
        x, y = batch
        logits = self.layers(x)
        self.log("loss", nn.functional.cross_entropy(logits, y))
        self.log("accuracy", (logits.argmax(1) == y).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.02)


class LightningSite:
    def __init__(self, training, validation):
        self.training, self.validation = training, validation
        self.samples = len(training.dataset)

    def train(self, model, round):
        self.trainer().fit(model, self.training)

    def score(self, model):
        (logged,) = self.trainer().validate(model, self.validation, verbose=False)
        return fedga.Score(loss=logged["loss"], fitness=logged["accuracy"])

    def trainer(self):
        return lightning.Trainer(
            max_epochs=1,
            devices=1,
            inference_mode=False,  # the same tensors are trained again after scoring
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )


def made_up(count):
    x = torch.randn(count, 8)
    return TensorDataset(x, (x[:, 0] + x[:, 1] > 0).long())


if __name__ == "__main__":
    torch.manual_seed(0)
    sites = [
        LightningSite(DataLoader(made_up(200), 20, shuffle=True), DataLoader(made_up(50), 50))
        for _ in range(3)
    ]
    result = fedga.train(Classifier(), sites, rounds=3)
    print(f"held-out accuracy: {result.history[-1].mean_fitness:.3f}")
