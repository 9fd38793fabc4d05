"""Earlier versions of `preprocessing.json`. Their models go on hashing unlisted codes."""

import json
from typing import Literal

from pydantic import ConfigDict

from fedga_secure.config.data import Schema
from fedga_secure.config.model import Model
from fedga_secure.records import Record, parse


class _Versioned(Record):
    model_config = ConfigDict(extra="ignore")

    version: Literal[1, 2, 3] = 1


class _Version1(Record):
    """Exact means and spreads, for a model that takes one plain tensor."""

    version: Literal[1] = 1
    target: str
    columns: Schema
    model: Model
    means: list[float]
    scales: list[float]
    target_mean: float = 0.0
    target_scale: float = 1.0
    class_weights: list[float] | None = None


def upgraded(stored: bytes, source: str) -> bytes:
    """Return a stored preprocessing as today's file would have it. Errors name the `source`."""
    version = parse(_Versioned, stored, source).version
    if version == 1:
        old = parse(_Version1, stored, source)
        kept = old.model_dump(mode="json", exclude={"version", "means"})
        pairs = zip(old.means, old.scales, strict=False)
        scales = [{"mean": mean, "spread": spread} for mean, spread in pairs]
        return json.dumps(
            kept | {"plain": True, "keeps_old_split": True, "scales": scales}
        ).encode()
    if version == 2:
        return json.dumps(json.loads(stored) | {"version": 3, "keeps_old_split": True}).encode()
    return stored
