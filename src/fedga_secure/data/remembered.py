"""What a site declared about its own cells, kept beside its model so that new files read alike."""

from pathlib import Path
from typing import Any, Literal

from fedga_secure.config.data import Spelling
from fedga_secure.config.file import merged
from fedga_secure.records import Record, parse
from fedga_secure.storage import read_file, write_file

FILE = "spelling.json"


class Declared(Record):
    """The settings of `Spelling` that say what cells mean, as they are stored."""

    version: Literal[1] = 1
    header: tuple[str, ...]
    missing: tuple[str, ...]
    recode: dict[str, dict[str, str]]


def remember(run: Path, spelling: Spelling) -> None:
    """Store the header, the missing codes and the recoding in a run's folder, if there are any."""
    if spelling.header or spelling.missing or spelling.recode:
        declared = Declared(
            header=spelling.header, missing=spelling.missing, recode=spelling.recode
        )
        write_file(run / FILE, declared.model_dump_json(indent=1))


def recall(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of `Spelling` that a run stored, with those `given` on top."""
    if not (path := run / FILE).exists():
        return given
    declared = parse(Declared, read_file(path, "the spelling"), str(path))
    return dict(merged(declared.model_dump(exclude={"version"}), given))
