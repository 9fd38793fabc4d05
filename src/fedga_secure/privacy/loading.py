"""Moved to `data.sources`, which serves private runs too."""

from fedga_secure.data.sources import load as load
