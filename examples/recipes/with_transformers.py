"""Each site trains with Hugging Face's Trainer. The model is tiny, so nothing is downloaded.

pip install transformers accelerate
"""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

import fedga_secure as fedga


class TrainerSite:
    def __init__(self, training, validation):
        self.training, self.validation = training, validation
        self.samples = len(training)
        self.scratch = tempfile.TemporaryDirectory()

    def train(self, model, round):
        return self.trainer(model, seed=round).train().training_loss

    def score(self, model):
        found = self.trainer(model, seed=0).evaluate(self.validation)
        return fedga.Score(loss=found["eval_loss"], fitness=found["eval_accuracy"])

    def trainer(self, model, seed):
        arguments = TrainingArguments(
            self.scratch.name,
            num_train_epochs=1,
            learning_rate=3e-3,
            lr_scheduler_type="constant",  # a schedule would start again in every round
            seed=seed,  # or every round would have the same order and dropout
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        return Trainer(model, arguments, train_dataset=self.training, compute_metrics=accuracy)


def accuracy(found):
    return {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()}


def made_up(count):
    """Tokens 1 to 10 make up the texts of one class, and 11 to 20 those of the other."""
    labels = [at % 2 for at in range(count)]
    return [{"input_ids": torch.randint(1, 11, (6,)) + 10 * y, "labels": y} for y in labels]


if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = BertForSequenceClassification(BertConfig(vocab_size=21, num_hidden_layers=1, **sizes))
    sites = [TrainerSite(made_up(96), made_up(16)) for _ in range(3)]
    result = fedga.train(model, sites, rounds=3)
    print(f"held-out accuracy: {result.history[-1].mean_fitness:.3f}")
