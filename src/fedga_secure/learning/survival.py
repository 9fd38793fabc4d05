"""Time to an event: the model gives a log-risk, which is judged by the order of events."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedga_secure.errors import require
from fedga_secure.learning.objective import Metric, Objective


def objective(concordance: Metric) -> Objective:
    """A batch holds one site's rows, so this is Cox's model stratified by site."""
    require("torchsurv", "survival", "A time to an event")
    import torchsurv  # type: ignore[import-untyped]

    return Objective(partial(_cox_loss, torchsurv.neg_partial_log_likelihood), concordance)


def targets(times: NDArray[Any], events: NDArray[np.bool_]) -> Tensor:
    """Only the order of the times matters, and ranks keep it in single precision."""
    ranks = np.unique(times, return_inverse=True)[1]
    return torch.from_numpy(np.column_stack([ranks, events])).float()


def _cox_loss(negative_likelihood: Any, risks: Tensor, target: Tensor) -> Tensor:
    """For each row, not for each event, so that a batch with one event weighs no more for it."""
    risks, times, events = risks.flatten().float(), target[:, 0], target[:, 1].bool()
    if len(risks) < 2 or not events.any() or not risks.isfinite().all():
        return 0 * risks.sum()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about tied times
        total: Tensor = negative_likelihood(risks - risks.max(), events, times, reduction="sum")
    return total / len(risks)
