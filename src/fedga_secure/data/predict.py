"""Applying a finished run to new rows."""

import csv
import io
from pathlib import Path

from fedga_secure.config.data import Spelling
from fedga_secure.data import arrays, cells, preprocessing
from fedga_secure.data.preprocessing import Preprocessing
from fedga_secure.data.readers import read_table
from fedga_secure.data.rows import Encoder
from fedga_secure.errors import ConfigError, DataError, FormatError, bullets
from fedga_secure.learning import models
from fedga_secure.records import parse
from fedga_secure.storage import read_file


def predict(
    run: Path, file: Path, spelling: Spelling, keep: list[str], code: Path
) -> tuple[str, list[str]]:
    """CSV text with one row for each of the file's, and notes for the user."""
    if not (stored := run / preprocessing.FILE).exists():
        raise DataError(f"{run} is not a finished run on data files: it has no {stored.name}")
    scaling = parse(Preprocessing, read_file(stored, "the preprocessing"), str(stored))
    schema, encoder = scaling.columns, Encoder(scaling.columns)
    if bool(schema.shape) != arrays.holds_arrays(file):
        kind = "arrays (npz or IDX)" if schema.shape else "a table"
        raise DataError(f"the model was trained on {kind}, and {file} is not that")
    if schema.shape:
        data, test = arrays.read_arrays(file, None)
        x = arrays.check_shape(test or data, schema)
        columns = [("row", [str(number) for number in range(1, len(x) + 1)])]
    else:
        table = read_table(file, schema.features, spelling)
        x = encoder.features(table, strict=False)
        if encoder.problems:
            raise DataError(bullets("the file does not fit the model", encoder.problems))
        columns = [("row", [*map(str, table.row_numbers)]), *((n, [*table.text(n)]) for n in keep)]

    if (factory := scaling.model.factory) and not _is_local(factory, code):
        raise ConfigError(f"the model is built by {factory}; give its module's folder with --code")
    shape, outputs = preprocessing.input_shape(schema), len(schema.classes) or 1
    model = models.build(scaling.model, code.resolve(), 0, shape, outputs)
    try:
        model.load_state_dict(models.read_tensors(run / "model.safetensors"))
    except RuntimeError as error:
        raise FormatError(f"the model file does not fit the model: {error}") from None
    predicted = scaling.predict(model, x)
    if schema.classes:
        columns.append(("prediction", [schema.classes[k] for k in predicted.argmax(1)]))
        for label, chances in zip(schema.classes, predicted.T, strict=True):
            columns.append((f"probability_{label}", [f"{chance:.6f}" for chance in chances]))
    else:
        columns.append(("prediction", [f"{value:.7g}" for value in predicted]))
    text = io.StringIO()
    rows = zip(*([name, *values] for name, values in columns), strict=True)
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().replace("\r\n", "\n"), encoder.notes


def _is_local(factory: str, folder: Path) -> bool:
    """A run folder may come from someone else, so it cannot name just any installed function."""
    module = folder.joinpath(*factory.partition(":")[0].split("."))
    return module.with_suffix(".py").is_file() or (module / "__init__.py").is_file()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) and cells.number(cell, ".") is None
    return f"'{cell}" if risky or cell.startswith(("\t", "\r")) else cell
