"""Encrypting, mixing and decrypting a run of genes, written once for all schemes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.errors import CorruptionError, FormatError
from fedga_secure.genome.layout import GENE_SIZE, Gene
from fedga_secure.recipe import BUDGET, Floats, Recipe
from fedga_secure.schemes.engine import Cipher, Engine, Form
from fedga_secure.schemes.wire import CHECK_VALUES, TOTAL, Header
from fedga_secure.storage import Blob, Buffer

_PROBE = (1 + np.arange(GENE_SIZE) * 0.618034 % 1) / (2 * GENE_SIZE)


def _with_checks(gene: Gene, values: NDArray[Any], weight: float = 1) -> Floats:
    """Put two check values first: a constant, and a weighted mean of the values.

    Mixing is linear and its weights sum to 1, so both still hold afterwards, unless a value
    overflowed, a gene was swapped, or the key is another.
    """
    checked = np.empty(CHECK_VALUES + gene.size)
    checked[CHECK_VALUES:] = values
    checked[0] = weight * (0.25 + gene.number * 0.618034 % 0.5)
    checked[1] = checked[CHECK_VALUES:] @ _PROBE[: gene.size]
    return checked


def _records(header: Header, genes: range, blob: Blob) -> Iterator[Buffer]:
    """Only the last gene of a run can be shorter than the first."""
    first, data = header.layout.gene(genes[0]), blob.read()
    size = header.record_size(first.size, first.wide)
    return (data[at : at + size] for at in range(0, len(data), size))


def encrypt(engine: Engine[Any], header: Header, genes: range, values: NDArray[Any]) -> bytes:
    first = header.layout.gene(genes[0])
    checked = (
        _with_checks(gene, values[gene.start - first.start :][: gene.size])
        for gene in map(header.layout.gene, genes)
    )
    return b"".join(engine.encrypt(checked, first.wide))


def decrypt(
    engine: Engine[Any], header: Header, genes: range, blob: Blob, dtype: str
) -> NDArray[Any]:
    first, stop = header.layout.span(genes)
    result = np.empty(stop - first, dtype)
    records, totals = list(_records(header, genes, blob)), [1] * len(genes)
    if header.form is Form.CHILD:
        totals = [TOTAL.unpack_from(record)[0] for record in records]
        records = [record[TOTAL.size :] for record in records]
    if not 0 < min(totals) <= max(totals) <= BUDGET:
        raise FormatError("a gene's total weight is out of range")
    opened = engine.decrypt(iter(records), header.layout.gene(genes[0]).wide, header.form)
    for gene, total, padded in zip(map(header.layout.gene, genes), totals, opened, strict=True):
        values = padded[: CHECK_VALUES + gene.size] * (1 / total)
        expected = _with_checks(gene, values[CHECK_VALUES:])
        tolerance = 1e-3 if gene.wide else 1e-4 * engine.coarseness
        if not abs(values[0] - expected[0]) + abs(values[1] - expected[1]) <= tolerance:
            raise CorruptionError(
                "a ciphertext is damaged, overflowed or was made with another key. "
                "This key is now retired: generate a new one"
            )
        result[gene.start - first :][: gene.size] = values[CHECK_VALUES:]
    return result


def check(engine: Engine[Any], header: Header, genes: range, blob: Blob) -> None:
    for record in _records(header, genes, blob):
        engine.unpack(record, header.layout.gene(genes[0]).wide, header.form)


def mix(
    engine: Engine[Any], recipe: Recipe, genes: range, parts: list[tuple[Header, Blob]], keep: bool
) -> list[bytes]:
    """Records of each child, then of each group's sum if `keep`.

    `parts` holds the uploads, then the ancestors. `recipe` has been cut down to these genes.
    """
    outputs: dict[int, list[bytes]] = defaultdict(list)
    streams = [_records(header, genes, blob) for header, blob in parts]
    forms = [header.form for header, _ in parts]
    ancestors = range(len(parts) - len(recipe.totals) + len(recipe.groups), len(parts))
    sums = [*recipe.groups, *({index: 1} for index in ancestors)]
    for position, gene in enumerate(map(parts[0][0].layout.gene, genes)):
        wide, records = gene.wide, [next(stream) for stream in streams]
        rows = recipe.averages if wide else recipe.weights[:, position % recipe.weights.shape[1]]
        load = partial(_load, engine, records, forms, wide)
        pool = [_combine(engine, members, load, wide) for members in sums]
        for child, row in enumerate(rows):
            cipher = _combine(engine, dict(enumerate(row.tolist())), pool.__getitem__, wide)
            total = int(row @ recipe.totals)
            if not wide and (spread := recipe.noise[child, position % recipe.noise.shape[1]]):
                random = np.random.default_rng([recipe.seed, child, gene.number])
                noise = _with_checks(gene, random.normal(0, spread, gene.size), weight=0)
                cipher = engine.shift(cipher, noise * total)
            outputs[child] += TOTAL.pack(total), engine.dump(cipher, wide, Form.CHILD)
        for slot in range(len(recipe.groups) * keep):
            outputs[len(rows) + slot].append(engine.dump(pool[slot], wide, Form.SUM))
    return [b"".join(records) for records in outputs.values()]


def _load(
    engine: Engine[Cipher], records: list[Buffer], forms: list[Form], wide: bool, at: int
) -> Cipher:
    return engine.load(records[at], wide, forms[at])


def _combine(
    engine: Engine[Cipher], weights: dict[int, int], fetch: Callable[[int], Cipher], wide: bool
) -> Cipher:
    """A weighted sum, with one multiplication for each distinct weight other than 1."""
    alike: dict[int, list[int]] = defaultdict(list)
    for index, weight in weights.items():
        if weight:
            alike[weight].append(index)

    def term(weight: int) -> Cipher:
        ciphers = map(fetch, alike[weight])
        cipher = engine.add(next(ciphers), ciphers)
        return cipher if weight == 1 else engine.multiply(cipher, weight, wide)

    # Positive weights go first, so that no partial sum is x - x, which SEAL refuses.
    terms = map(term, sorted(alike, reverse=True))
    return engine.add(next(terms), terms)
