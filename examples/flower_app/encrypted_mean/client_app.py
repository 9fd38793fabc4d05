"""A site: logistic regression in numpy. Its arrays leave only encrypted."""

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import fedga_secure as fedga

FEATURES = 8
app = ClientApp()


def own_rows(context: Context):
    """Stands in for the site's data."""
    x = np.random.default_rng(context.node_config["site"]).normal(size=(300, FEATURES))
    return x, x @ np.arange(FEATURES) > 1


def received(message: Message, key: fedga.Key, **options) -> list[np.ndarray]:
    arrays = [np.zeros(FEATURES), np.zeros(1)]
    if data := message.content["model"].get("encrypted"):  # none in the first round
        key.decrypt(fedga.EncryptedModel.from_bytes(data), into=arrays, **options)
    return arrays


@app.train()
def train(message: Message, context: Context) -> Message:
    key = fedga.Key.load(context.node_config["key"])  # opened by FEDGA_PASSPHRASE
    weights, bias = received(message, key, exact=True)  # exact: it stays with the key's holders
    x, y = own_rows(context)
    for _ in range(20):
        error = 1 / (1 + np.exp(-(x @ weights + bias))) - y
        weights -= x.T @ error / len(x)
        bias -= error.mean()
    model = ConfigRecord({"encrypted": key.encrypt([weights, bias]).to_bytes()})
    content = RecordDict({"model": model, "metrics": MetricRecord({"rows": len(x)})})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """The final model is decrypted with release noise, so it is safe to publish."""
    key = fedga.Key.load(context.node_config["key"])
    weights, bias = received(message, key, rounds=context.run_config["rounds"])
    x, y = own_rows(context)
    accuracy = float(np.mean((x @ weights + bias > 0) == y))
    return Message(RecordDict({"metrics": MetricRecord({"accuracy": accuracy})}), reply_to=message)
