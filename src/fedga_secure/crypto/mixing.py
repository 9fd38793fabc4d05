"""The server's arithmetic on a run of genes, written once for all schemes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedga_secure.arrays import Floats, Integers
from fedga_secure.crypto import streams
from fedga_secure.crypto.checks import CHECK_VALUES
from fedga_secure.crypto.engine import Ciphers, Engine
from fedga_secure.crypto.packing import Batch
from fedga_secure.crypto.wire import Form, Header
from fedga_secure.recipe import Blend, Recipe
from fedga_secure.storage import Blob


def mutation(blend: Blend, batch: Batch, scale: float) -> Floats:
    """Return the noise that is added to genes. It is public, so a check can allow for it."""
    key = streams.derive(blend.seed.to_bytes(8), "mutation")
    spread = blend.noise * blend.totals / scale
    noise: Floats = streams.normal(key, batch.genes)[:, : batch.holds] * spread[:, None]
    return noise


def mix(
    engine: Engine,
    header: Header,
    scale: float,
    recipe: Recipe,
    batch: Batch,
    parts: Sequence[Blob],
    self_masks: Sequence[bytes] = (),
) -> list[bytes]:
    """Return the records of each child, or else of each sum. `recipe` is cut to the batch.

    `self_masks` are taken off the first sum.
    """
    wide, narrow = (replace(header, form=form).coding(batch) for form in (Form.SUM, Form.CHILD))
    pool = []
    for first, *others in recipe.groups:
        pool.append(engine.load(parts[first].read(), wide))
        for index in others:
            pool[-1] += engine.load(parts[index].read(), wide)
    for key in self_masks:
        pool[0] += engine.self_mask(key, batch.genes, wide, -1)
    records = []
    for blend in recipe.children:
        child = combine(engine, pool, blend.averages[None] if batch.exact else blend.weights)
        if blend.noise.any() and not batch.exact:
            noise = mutation(blend, batch, scale)
            child += engine.encode(np.pad(noise, ((0, 0), (CHECK_VALUES, 0))))
        records.append(engine.dump(child, narrow))
    return records or [engine.dump(total, wide) for total in pool]


def combine(engine: Engine, pool: Sequence[Ciphers], weights: Integers) -> Ciphers:
    """Return the weighted sum of the pool. `weights` is (genes or 1) x pool."""
    factors = weights.astype(engine.factor_type)
    terms = (each * factors[:, at, None] for at, each in enumerate(pool) if weights[:, at].any())
    result: Ciphers = next(terms)
    for term in terms:
        result += term
    return result
