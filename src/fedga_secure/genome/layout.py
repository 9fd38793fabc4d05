"""All that the server knows about a model's shape: two counts and a digest."""

from dataclasses import dataclass
from typing import NamedTuple

GENE_SIZE = 4094  # one CKKS ciphertext, less two check values
MAX_VALUES = 4_000_000_000
MAX_STATISTIC = 2.0**33


class Gene(NamedTuple):
    number: int
    start: int
    size: int
    wide: bool  # holds buffers: a wide range, and only ever averaged


@dataclass(frozen=True)
class Layout:
    """Trainable weights come first, then buffers ("statistics"), each packed back to back."""

    digest: str
    weights: int
    statistics: int = 0

    @property
    def values(self) -> int:
        return self.weights + self.statistics

    @property
    def weight_genes(self) -> int:
        return -(-self.weights // GENE_SIZE)

    @property
    def genes(self) -> int:
        return self.weight_genes + -(-self.statistics // GENE_SIZE)

    def gene(self, number: int) -> Gene:
        wide = number >= self.weight_genes
        start = (number - wide * self.weight_genes) * GENE_SIZE + wide * self.weights
        end = self.values if wide else self.weights
        return Gene(number, start, min(GENE_SIZE, end - start), wide)

    def span(self, genes: range) -> tuple[int, int]:
        """The flat positions that a run of genes covers."""
        last = self.gene(genes[-1])
        return self.gene(genes[0]).start, last.start + last.size

    def batches(self, length: int) -> list[range]:
        """Runs of at most `length` genes, none of which mixes weights and statistics."""
        return [
            range(at, min(at + length, end))
            for begin, end in ((0, self.weight_genes), (self.weight_genes, self.genes))
            for at in range(begin, end, length)
        ]
