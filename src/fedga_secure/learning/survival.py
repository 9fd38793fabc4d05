"""Time to an event: the model gives a log-risk, which is judged by the order of events."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedga_secure.learning.objective import Metric, Objective


def objective(concordance: Metric) -> Objective:
    """Return Cox's objective. A batch holds one site's rows, so it is stratified by site."""
    return Objective(cox_loss, concordance)


def targets(times: NDArray[Any], events: NDArray[np.bool_]) -> Tensor:
    """Return each row's time and event. Times become ranks, which single precision keeps apart."""
    ranks = np.unique(times, return_inverse=True)[1]
    return torch.from_numpy(np.column_stack([ranks, events])).float()


def cox_loss(risks: Tensor, target: Tensor) -> Tensor:
    """Return the negative log partial likelihood, with Efron's correction for tied events.

    It is divided by the rows, not the events, so that a batch with one event weighs no more for
    it. Hazards are summed as logarithms, so no spread of the risks overflows.
    """
    times, order = target[:, 0].sort()
    risks, is_event = risks.flatten().float()[order], target[order, 1].bool()
    log_hazard_from = risks.flip(0).logcumsumexp(0).flip(0)  # of each row and all later ones

    event_times, event_risks = times[is_event], risks[is_event]
    log_at_risk = log_hazard_from[torch.searchsorted(times, event_times)]
    first_tied = torch.searchsorted(event_times, event_times)
    tied = torch.searchsorted(event_times, event_times, right=True) - first_tied

    # The k-th of m tied events finds k / m of their joint hazard gone from the risk set.
    log_shares = event_risks - log_at_risk
    tied_share = torch.zeros_like(log_shares).index_add(0, first_tied, log_shares.exp())[first_tied]
    gone = (torch.arange(len(tied), device=tied.device) - first_tied) / tied
    return (torch.log1p(-gone * tied_share) - log_shares).sum() / len(risks)
