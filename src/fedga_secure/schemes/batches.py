"""Encrypting, mixing and decrypting a run of genes, written once for all schemes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedga_secure.errors import CorruptionError, FormatError
from fedga_secure.genome.layout import Gene
from fedga_secure.recipe import BUDGET, Floats, Recipe
from fedga_secure.schemes.engine import Cipher, Engine, Form
from fedga_secure.schemes.wire import CHECK_VALUES, TOTAL, Header
from fedga_secure.storage import Blob, Buffer


def _check_values(gene: Gene) -> Floats:
    """Weights sum to 1, so these come back unchanged unless something overflowed or was swapped."""
    value = 0.25 + gene.number * 0.618034 % 0.5
    return np.array([value, -value])


def _records(header: Header, genes: range, blob: Blob) -> Iterator[tuple[Gene, Buffer]]:
    data, at = blob.read(), 0
    sizes: dict[int, int] = {}
    for gene in map(header.layout.gene, genes):
        if gene.size not in sizes:
            sizes[gene.size] = header.record_size(gene.size, gene.wide)
        yield gene, data[at : (at := at + sizes[gene.size])]


def encrypt(engine: Engine[Any], header: Header, genes: range, values: NDArray[Any]) -> bytes:
    first = header.layout.gene(genes[0]).start
    records = []
    for gene in map(header.layout.gene, genes):
        own = values[gene.start - first :][: gene.size]
        records.append(engine.encrypt(np.concatenate([_check_values(gene), own]), gene.wide))
    return b"".join(records)


def decrypt(
    engine: Engine[Any], header: Header, genes: range, blob: Blob, dtype: str
) -> NDArray[Any]:
    first, stop = header.layout.span(genes)
    result = np.empty(stop - first, dtype)
    for gene, record in _records(header, genes, blob):
        total = 1
        if header.form is Form.CHILD:
            (total,), record = TOTAL.unpack_from(record), record[TOTAL.size :]
            if not 0 < total <= BUDGET:
                raise FormatError("a gene's total weight is out of range")
        cipher = engine.load(record, gene.wide, header.form, total)
        values = engine.decrypt(cipher, CHECK_VALUES + gene.size, gene.wide, total)
        tolerance = 1e-4 if gene.wide else 1e-5 * max(1, engine.max_weight / 64)
        if not np.abs(values[:CHECK_VALUES] - _check_values(gene)).max() <= tolerance:
            raise CorruptionError(
                "a ciphertext is damaged, overflowed or was made with another key. "
                "This key is now retired: generate a new one"
            )
        result[gene.start - first :][: gene.size] = values[CHECK_VALUES:]
    return result


def check(engine: Engine[Any], header: Header, genes: range, blob: Blob) -> None:
    for gene, record in _records(header, genes, blob):
        engine.unpack(record, gene.wide, header.form)


def mix(
    engine: Engine[Any], recipe: Recipe, genes: range, parts: list[tuple[Header, Blob]], keep: bool
) -> list[bytes]:
    """Records of each child, then of each group's sum if `keep`.

    `parts` holds the uploads, then the ancestors. `recipe` has been cut down to these genes.
    """
    uploads = len(parts) - (len(recipe.totals) - len(recipe.groups))
    outputs: dict[int, list[bytes]] = defaultdict(list)
    streams = [_records(header, genes, blob) for header, blob in parts]
    for position, records in enumerate(zip(*streams, strict=True)):
        gene = records[0][0]
        wide = gene.wide
        rows = recipe.averages if wide else recipe.weights[:, position % recipe.weights.shape[1]]
        pool: list[Any] = []
        for slot, used in enumerate(map(any, rows.T.tolist())):
            if slot >= len(recipe.groups):
                record = records[uploads + slot - len(recipe.groups)][1]
                pool.append(engine.load(record, wide, parts[uploads][0].form) if used else None)
            elif used or keep:
                group = recipe.groups[slot]
                members = (engine.load(records[index][1], wide, Form.UPLOAD) for index in group)
                pool.append(_combine(engine, group.values(), members, wide))
            else:
                pool.append(None)
        for child, row in enumerate(rows):
            cipher, total = _combine(engine, row.tolist(), pool, wide), int(row @ recipe.totals)
            if not wide and (spread := recipe.noise[child, position % recipe.noise.shape[1]]):
                random = np.random.default_rng([recipe.seed, child, gene.number])
                noise = np.append(np.zeros(CHECK_VALUES), random.normal(0, spread, gene.size))
                cipher = engine.shift(cipher, noise, total)
            outputs[child] += TOTAL.pack(total), engine.dump(cipher, wide, Form.CHILD)
        for slot in range(len(recipe.groups) * keep):
            outputs[len(rows) + slot].append(engine.dump(pool[slot], wide, Form.SUM))
    return [b"".join(records) for records in outputs.values()]


def _combine(
    engine: Engine[Cipher], weights: Iterable[int], ciphers: Iterable[Cipher], wide: bool
) -> Cipher:
    """A weighted sum, with one multiplication for each distinct weight other than 1."""
    alike: dict[int, list[Cipher]] = defaultdict(list)
    for weight, cipher in zip(weights, ciphers, strict=True):
        if weight:
            alike[weight].append(cipher)

    def add(terms: list[Cipher]) -> Cipher:
        return engine.add(terms) if len(terms) > 1 else terms[0]

    # Positive weights go first, so that no partial sum is x - x, which SEAL refuses.
    return add(
        [
            add(terms) if weight == 1 else engine.multiply(add(terms), weight, wide)
            for weight, terms in sorted(alike.items(), key=lambda item: -item[0])
        ]
    )
