"""Applying a finished run to new rows."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedga_secure.config.data import Schema, Spelling
from fedga_secure.data import arrays, cells
from fedga_secure.data.encoder import Encoder
from fedga_secure.data.readers import read_table
from fedga_secure.data.rows import Rows
from fedga_secure.data.trained import load_run
from fedga_secure.errors import ConfigError, DataError, bullets

Columns = list[tuple[str, Iterable[str]]]


def predict(
    run: Path,
    file: Path,
    spelling: Spelling,
    keep: list[str],
    code: Path,
    threshold: float | None = None,
) -> tuple[str, list[str]]:
    """CSV text with one row for each of the file's, and notes for the user."""
    scaling, model = load_run(run, code)
    schema = scaling.columns
    if threshold is not None:
        if len(schema.classes) != 2 or not 0 < threshold < 1:
            raise ConfigError("a threshold lies between 0 and 1, and needs a model of two classes")
        scaling.threshold = threshold
    rows, columns, notes = _read(file, schema, spelling, keep)
    predicted = scaling.predict(model, rows)
    if schema.classes:
        columns.append(("prediction", [schema.classes[k] for k in scaling.decide(predicted)]))
        for label, chances in zip(schema.classes, predicted.T, strict=True):
            columns.append((f"probability_{label}", [f"{chance:.6f}" for chance in chances]))
    elif scaling.event:
        columns.append(("risk", [f"{risk:.7g}" for risk in np.exp(predicted)]))
    else:
        columns.append(("prediction", [f"{value:.7g}" for value in predicted]))
    if not schema.shape:
        warnings = _warnings(schema, rows, scaling.far_outside(rows))
        columns.append(("warning", warnings))
        if marked := sum(map(bool, warnings)):
            notes.append(f"{marked} of {len(rows)} predictions are doubtful: see their warning.")
    return _csv(columns), notes


def _read(
    file: Path, schema: Schema, spelling: Spelling, keep: list[str]
) -> tuple[Rows, Columns, list[str]]:
    """The rows, the output's first columns, and notes."""
    if bool(schema.shape) != arrays.holds_arrays(file):
        kind = "arrays (npz or IDX)" if schema.shape else "a table"
        raise DataError(f"the model was trained on {kind}, and {file} is not that")
    if schema.shape:
        data, test = arrays.read_arrays(file, None)
        rows = arrays.unlabelled(test or data, schema)
        return rows, [("row", map(str, range(1, len(rows) + 1)))], []
    table, encoder = read_table(file, schema.features, spelling), Encoder(schema)
    rows = encoder.unlabelled(table)
    if encoder.problems:
        raise DataError(bullets("the file does not fit the model", encoder.problems))
    columns: Columns = [("row", map(str, table.row_numbers))]
    for column in map(table.as_written, keep):
        texts = np.array(list(map(cells.text, column.cells)), object)
        columns.append((column.name, column.by_row(texts)))
    return rows, columns, encoder.notes


def _warnings(schema: Schema, rows: Rows, far_outside: NDArray[np.bool_]) -> list[str]:
    """For each row, why its prediction should not be trusted, if there is a reason."""
    reasons: list[list[str]] = [[] for _ in range(len(rows))]
    missing = np.column_stack([np.isnan(rows.numbers), rows.codes == 0]).mean(1)
    for at in np.flatnonzero(missing > 0.5):
        reasons[at].append(
            "every value is missing" if missing[at] == 1 else "most values are missing"
        )
    quantities = [*schema.numbers, *schema.dates]
    for at, place in np.argwhere(far_outside):
        reasons[at].append(f"{quantities[place]} is far outside what training saw")
    for place, name in enumerate(schema.codes):
        if name not in schema.hashed:  # where values are hashed, unlisted ones are expected
            for at in np.flatnonzero(rows.codes[:, place] > len(schema.categories[name])):
                reasons[at].append(f"{name} holds a value that the run does not list")
    return list(map("; ".join, reasons))


def _csv(columns: Columns) -> str:
    text = io.StringIO()
    rows = zip(*([name, *values] for name, values in columns), strict=True)
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().replace("\r\n", "\n")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) and not cells.NUMERAL(cell.strip())
    return f"'{cell}" if risky or cell.startswith(("\t", "\r")) else cell
