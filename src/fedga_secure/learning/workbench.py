"""Renamed to runner.py."""

from fedga_secure.learning.runner import LearnerRunner

Workbench = LearnerRunner
