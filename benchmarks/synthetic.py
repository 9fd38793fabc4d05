"""A model of any size and a learner that costs nothing, to measure everything else."""

import os

import torch
from torch import nn

import fedga_secure as fedga


def model(parameters=None):
    count = parameters or int(os.environ["PARAMETERS"])
    layer = 2_400_000
    return nn.ParameterList([torch.randn(min(layer, count - at)) for at in range(0, count, layer)])


class Idle:
    samples = 100

    def __init__(self, value=0.5):
        self.value = value

    def train(self, model, round):
        for parameter in model.parameters():
            parameter.data.fill_(self.value)

    def score(self, model):
        return fedga.Score(1.0, 0.0)


def data(site):
    return {site: Idle()}
