"""Which tensors of a module travel, and reading and writing them as one flat sequence."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

import torch
from torch import Tensor, nn

from fedga_secure.errors import ConfigError, RangeError
from fedga_secure.genome.layout import MAX_STATISTIC, Layout


class Genome:
    """A view of a module's trainable parameters and floating buffers. Tied tensors count once.

    A `workspace` may be left half written by a failure, which saves a copy of the model.
    """

    def __init__(self, model: nn.Module, *, workspace: bool = False) -> None:
        self._workspace = workspace
        if not isinstance(model, nn.Module):
            raise ConfigError(f"expected a torch.nn.Module, got {type(model).__name__}")
        weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if lazy := [name for name, p in weights.items() if nn.parameter.is_lazy(p) or p.is_meta]:
            raise ConfigError(f"{lazy[0]!r} has no values yet; initialise the model first")
        saved = model.state_dict().keys()
        statistics = {n: b for n, b in model.named_buffers() if n in saved and _travels(n, b)}
        self._tensors = weights | statistics
        self._statistics = statistics.keys()
        sizes = [tensor.numel() for tensor in self.tensors()]
        self._starts = [0, *accumulate(sizes)]
        shapes = [(name, *tensor.shape) for name, tensor in self._tensors.items()]
        count = self._starts[len(weights)]
        digest = hashlib.sha256(repr(shapes).encode()).hexdigest()[:32]
        self.layout = Layout(digest, count, self._starts[-1] - count)
        if not self.layout.values:
            raise ConfigError("the model has no trainable parameters")
        precise = any(tensor.dtype == torch.float64 for tensor in self.tensors())
        self.dtype = torch.float64 if precise else torch.float32

    def tensors(self) -> list[Tensor]:
        detached = (tensor.detach() for tensor in self._tensors.values())
        return [torch.view_as_real(t) if t.is_complex() else t for t in detached]

    def check(self, max_weight: float) -> None:
        for name, tensor in zip(self._tensors, self.tensors(), strict=True):
            low, high = map(float, tensor.aminmax()) if tensor.numel() else (0.0, 0.0)
            if not -torch.inf < low <= high < torch.inf:
                raise RangeError(
                    f"tensor {name!r} is not finite (NaN or infinity); "
                    "check the data, or lower the learning rate"
                )
            peak = max(-low, high)
            if name in self._statistics and peak > MAX_STATISTIC:
                raise RangeError(
                    f"buffer {name!r} reaches {peak:.3g}, outside the range of "
                    f"{MAX_STATISTIC:.3g}; scale the model's inputs"
                )
            if name not in self._statistics and peak > max_weight:
                raise RangeError(
                    f"tensor {name!r} reaches {peak:.4g}, outside the range of {max_weight:g}; "
                    "raise max_weight, or lower the learning rate if training diverged"
                )

    def read(self, spans: Iterable[tuple[int, int]]) -> Iterator[Tensor]:
        tensors = self.tensors()
        for start, stop in spans:
            parts = self._locate(start, stop)
            yield torch.cat([tensors[i].reshape(-1)[at].to("cpu", self.dtype) for i, at in parts])

    def write(self, chunks: Iterable[Tensor]) -> None:
        """Overwrite the tensors with consecutive chunks; if `chunks` fails, they are untouched."""
        tensors = self.tensors()
        direct = [self._workspace and tensor.is_contiguous() for tensor in tensors]
        staged = [
            tensor.view(-1) if in_place else torch.empty(tensor.numel(), dtype=tensor.dtype)
            for tensor, in_place in zip(tensors, direct, strict=True)
        ]
        start = 0
        for chunk in chunks:
            for index, at in list(self._locate(start, start + len(chunk))):
                length = at.stop - at.start
                staged[index][at], chunk = chunk[:length], chunk[length:]
                start += length
        for tensor, values, in_place in zip(tensors, staged, direct, strict=True):
            if not in_place:
                tensor.copy_(values.view(tensor.shape))

    def _locate(self, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        index = bisect_right(self._starts, start) - 1
        while self._starts[index] < stop:
            begin, end = self._starts[index : index + 2]
            yield index, slice(max(start, begin) - begin, min(stop, end) - begin)
            index += 1


def _travels(name: str, buffer: Tensor) -> bool:
    """Counters and masks stay local. A running statistic that blew up is no mask: it is refused."""
    if not buffer.is_floating_point():
        return False
    return "running_" in name or not bool((buffer.abs() >= torch.finfo(buffer.dtype).max).any())
