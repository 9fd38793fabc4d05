"""Moved to `guessing.target`."""

from fedga_secure.data.guessing.target import with_positive as with_positive
