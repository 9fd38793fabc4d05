"""Moved to learning/private/."""

from fedga_secure.learning.private.learner import PrivateLearner as PrivateLearner
from fedga_secure.learning.private.learner import trained_parameters as trained_parameters
