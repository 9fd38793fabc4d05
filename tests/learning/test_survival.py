import math

import pytest
import torch
import torchsurv

from fedga_secure.learning.survival import cox_loss


def loss_and_gradient(loss, risks, *arguments):
    risks = risks.clone().requires_grad_()
    value = loss(risks, *arguments)
    return value.detach(), torch.autograd.grad(value, risks)[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("distinct_times", [3, 20, 10**6])
def test_the_loss_and_its_gradient_match_torchsurv(distinct_times):
    risks, events = torch.randn(60), torch.rand(60) < 0.6
    times = torch.randint(distinct_times, (60,)).float()

    def theirs(risks):
        return torchsurv.neg_partial_log_likelihood(risks, events, times, reduction="sum") / 60

    ours = loss_and_gradient(cox_loss, risks, torch.column_stack([times, events]))
    torch.testing.assert_close(ours, loss_and_gradient(theirs, risks))


@pytest.mark.parametrize("gap", [120, 1e4])
def test_tied_events_far_below_the_highest_risk_do_not_overflow(gap):
    target = torch.tensor([[0.0, 1], [1, 1], [1, 1]])
    loss, gradient = loss_and_gradient(cox_loss, torch.tensor([gap, 0.0, 0]), target)
    assert loss.item() == pytest.approx(math.log(2) / 3)
    assert gradient.abs().max() < 1e-3


@pytest.mark.parametrize("target", [[[1.0, 0], [2, 0]], [[1.0, 1]]])
def test_a_batch_with_nothing_to_compare_teaches_nothing(target):
    loss, gradient = loss_and_gradient(cox_loss, torch.randn(len(target)), torch.tensor(target))
    assert (loss.item(), gradient.any()) == (0, False)
