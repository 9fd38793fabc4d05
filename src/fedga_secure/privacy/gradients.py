"""Moved to learning/private/."""

from fedga_secure.learning.private.gradients import Source as Source
