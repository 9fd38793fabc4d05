"""A benchmark's results as a table and as a page."""

from collections.abc import Callable

from markupsafe import Markup

from fedga_secure.bench.figures import Figures, Overhead, Timing
from fedga_secure.report import charts, units
from fedga_secure.report.layout import Cells
from fedga_secure.report.pages import page


def _timing(timing: Timing) -> str:
    return (
        f"{units.duration(timing.median)} ±{(timing.most - timing.least) / 2 / timing.median:.0%}"
    )


def _name(figures: Figures) -> str:
    return "FLARE's recipe" if figures.scheme == "flare" else figures.scheme


def _starred(text: str, is_extrapolated: bool) -> str:
    return f"{text} *" if is_extrapolated else text


def table(overhead: Overhead) -> Cells:
    """Return the results, with a column for each scheme."""
    rows: dict[str, tuple[str, Callable[[Figures], str]]] = {
        "keygen": ("Key generation", lambda f: _timing(f.keygen)),
        "encrypt": ("Encrypt", lambda f: _timing(f.encrypt)),
        "mix": (f"Mix {overhead.participants}", lambda f: _timing(f.mix)),
        "decrypt": ("Decrypt", lambda f: _timing(f.decrypt)),
        "bytes_up": ("Upload", lambda f: units.size(f.bytes_up)),
        "bytes_down": ("Download", lambda f: units.size(f.bytes_down)),
        "peak_memory": ("Peak memory", lambda f: units.size(f.peak_memory)),
        "error": ("Largest error", lambda f: f"{f.error:.1e}"),
        "round_seconds": ("Projected round", lambda f: units.duration(f.round_seconds)),
    }
    return [["", *map(_name, overhead.results)]] + [
        [title, *(_starred(show(f), key in f.extrapolated) for f in overhead.results)]
        for key, (title, show) in rows.items()
    ]


def lead(overhead: Overhead) -> str:
    """Return the line that says what was measured, and on which machine."""
    return (
        f"{overhead.parameters:,} parameters, {overhead.participants} participants, "
        f"{overhead.link_mbit:g} Mbit/s. {overhead.hardware}."
    )


def notes(overhead: Overhead) -> list[str]:
    """Return the sentences that explain the table."""
    scaled = [
        f"{_name(f)} from {f.measured_parameters:,} parameters, {f.measured_participants} uploads"
        for f in overhead.results
        if f.extrapolated
    ]
    return [
        "Times are medians, ± half their range. Bytes are per participant.",
        "A projected round is encrypt, upload, mix, one download and decrypt, with every site on "
        "its own link. Training is not in it.",
        "Peak memory is the measuring process with its workers, torch and all test data, "
        "at the size measured.",
        *([f"* Extrapolated: {'; '.join(scaled)}."] if scaled else []),
    ]


def html(overhead: Overhead) -> str:
    """Return the results as a page with charts."""

    def bars(value: Callable[[Figures], float], label: Callable[[float], str], log: bool) -> Markup:
        values = {_starred(_name(f), bool(f.extrapolated)): value(f) for f in overhead.results}
        return charts.bars(values, label, log=log)

    figures = {
        "Projected round (log scale)": bars(lambda f: f.round_seconds, units.duration, True),
        "Bytes up and down": bars(lambda f: f.bytes_up + f.bytes_down, units.size, False),
        "Encrypt (log scale)": bars(lambda f: f.encrypt.median, units.duration, True),
        "Mix (log scale)": bars(lambda f: f.mix.median, units.duration, True),
        "Decrypt (log scale)": bars(lambda f: f.decrypt.median, units.duration, True),
        "Peak memory": bars(lambda f: f.peak_memory, units.size, False),
    }
    tables = {"Measurements": table(overhead)}
    return page("What encryption costs", lead(overhead), tables, figures, notes(overhead))
