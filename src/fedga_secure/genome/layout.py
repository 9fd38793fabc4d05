"""All that the server knows about a model's shape: two counts and a digest."""

from dataclasses import dataclass

GENE_SIZE = 4094  # the most weights in a gene: one CKKS ciphertext, less two check values
MAX_VALUES = 4_000_000_000
STATISTIC_BITS = 33
MAX_STATISTIC = 2.0**STATISTIC_BITS
DITHER = 2.0**-25  # a relative change to a statistic that float32 always rounds away


@dataclass(frozen=True)
class Layout:
    """Trainable weights come first, then buffers ("statistics"), each packed back to back."""

    digest: str
    weights: int
    statistics: int = 0

    @property
    def values(self) -> int:
        """The number of weights and statistics together."""
        return self.weights + self.statistics

    @property
    def weight_genes(self) -> int:
        """The number of genes that the weights take up."""
        return -(-self.weights // GENE_SIZE)

    @property
    def gene_size(self) -> int:
        """The weights in a gene. They are spread evenly, so that no gene is mostly padding."""
        return -(-self.weights // max(1, self.weight_genes))
