"""How good predictions are on a test set."""

import numpy as np

from fedga_secure.data.rows import Rows
from fedga_secure.learning import survival
from fedga_secure.recipe import Floats


def headline(predicted: Floats, rows: Rows) -> float:
    """Accuracy, R2, or the C-index."""
    y = rows.y
    if rows.events is not None:
        return survival.concordance(predicted, y, rows.events)
    if predicted.ndim == 2:
        return float(np.mean(predicted.argmax(1) == y))
    return float(1 - np.mean((predicted - y) ** 2) / (y.var() or 1))


def details(predicted: Floats, rows: Rows) -> dict[str, float]:
    """With two classes the rarer one counts as positive; with more, classes are averaged."""
    y, first = rows.y, headline(predicted, rows)
    if rows.events is not None:
        return {"C-index": first}
    if predicted.ndim == 1:
        return {"R2": first, "RMSE": float(np.mean((predicted - y) ** 2) ** 0.5)}
    from sklearn.metrics import average_precision_score, roc_auc_score

    labels, counts = np.unique(y, return_counts=True)
    metrics = {"accuracy": first}
    if len(labels) < 2:
        return metrics
    positives = [labels[int(counts[1] <= counts[0])]] if predicted.shape[1] == 2 else labels
    for name, measure in (("AUROC", roc_auc_score), ("PR-AUC", average_precision_score)):
        metrics[name] = float(np.mean([measure(y == k, predicted[:, k]) for k in positives]))
    chosen = predicted.argmax(1)
    return metrics | {"recall": float(np.mean([np.mean(chosen[y == k] == k) for k in positives]))}
