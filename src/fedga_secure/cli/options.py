"""Options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, prompt

from fedga_secure.errors import KeyFileError

ConfigFile = Annotated[Path | None, Argument(help="A TOML config; options override it.")]
FederationFile = Annotated[Path, Argument(help="The agreed config, with roster and address.")]
DataPath = Annotated[
    Path | None, Option(help="A CSV, Parquet, xlsx or npz file, or an IDX folder.")
]
Target = Annotated[str | None, Option(help="The column to predict.")]
Ignore = Annotated[list[str] | None, Option(help="A column to leave out; may be repeated.")]
Participants = Annotated[int | None, Option(help="How many to split the data over.")]
Split = Annotated[str | None, Option(help="iid, or dirichlet for skewed labels.")]
Alpha = Annotated[float | None, Option(help="Dirichlet's alpha; smaller is more skewed.")]
SiteColumn = Annotated[str | None, Option(help="Split by this column instead.")]
Rounds = Annotated[int | None, Option(help="Default: 20.")]
Seed = Annotated[int | None, Option(help="Drives splits, batches and plans; never keys.")]
Out = Annotated[Path | None, Option(help="The output folder. Default: a new one in runs/.")]
Keys = Annotated[Path, Option(help="The key folder.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")]
Encoding = Annotated[str | None, Option(help="The file's encoding, if not UTF-8.")]
Decimal = Annotated[str | None, Option(help="'.' or ',', if the file leaves it open.")]
DateOrder = Annotated[str | None, Option(help="day-first or month-first, likewise.")]
Sheet = Annotated[str | None, Option(help="The xlsx sheet, likewise.")]


def listed(values: list[str] | None, default: list[str]) -> list[str]:
    """An option that is repeated, or separated by commas."""
    return list(dict.fromkeys(",".join(values or default).replace(" ", "").split(",")))


def passphrase(
    title: str = "Passphrase", *, new: bool = False, variable: str = "FEDGA_PASSPHRASE"
) -> str:
    given = os.environ.get(variable)
    if not given and not sys.stdin.isatty():
        raise KeyFileError(f"a passphrase is needed, and there is no terminal: set {variable}")
    return given or str(prompt(title, hide_input=True, confirmation_prompt=new))
