"""A run's history as TensorBoard scalars."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedga_secure.errors import require
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.storage import writing

OnRound = Callable[[RoundRecord], object]


@contextmanager
def tracking(
    folder: str | Path | None, on_round: OnRound | None = None
) -> Iterator[OnRound | None]:
    """Give a callback that writes each round to `folder`, if any, and then calls `on_round`."""
    if folder is None:
        yield on_round
        return
    require("tensorboard", "tensorboard", "TensorBoard output")
    from tensorboard.summary import Writer

    path = Path(folder).absolute()  # so that it is never taken for a URL
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        writer = Writer(str(path))

    def track(record: RoundRecord) -> None:
        with writing(path):
            for tag, value in _scalars(record).items():
                if value is not None:
                    writer.add_scalar(tag, value, record.round)
            writer.flush()
        if on_round:
            on_round(record)

    with closing(writer):
        yield track


def _scalars(record: RoundRecord) -> dict[str, float | None]:
    return {
        "held_out/fitness": record.mean_fitness,
        "held_out/loss": record.held_out_loss,
        **{f"metrics/{name}": value for name, value in record.metrics.items()},
        "training/loss": record.training_loss,
        **{f"test/{name}": value for name, value in record.test_metrics.items()},
        **{f"fitness/{name}": value for name, value in record.fitness.items()},
        "bytes/up": record.bytes_up,
        "bytes/down": record.bytes_down,
        **{f"seconds/{stage}": value for stage, value in record.seconds.items()},
    }
