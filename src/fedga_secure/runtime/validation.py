"""`fedga evaluate`: a finished run's model on a labelled file."""

from pathlib import Path
from typing import Any

import numpy as np

from fedga_secure.analyses.metrics.judge import judge_in_one_place
from fedga_secure.analyses.metrics.results import Findings
from fedga_secure.config.data import Data
from fedga_secure.data import sources
from fedga_secure.data.evidence import Predictor, task_of
from fedga_secure.data.remembered import recall
from fedga_secure.data.rows import Rows
from fedga_secure.data.trained import load_run
from fedga_secure.errors import ConfigError, DataError
from fedga_secure.records import parse
from fedga_secure.report.record import RECORD, RunRecord, hashes
from fedga_secure.report.summary import Tested
from fedga_secure.settings.run import MAX_PARTICIPANTS
from fedga_secure.storage import read_file

_RECORD_LIMIT = 256 << 20


def evaluate(
    run: Path,
    file: Path,
    reading: dict[str, Any],
    threshold: float | None,
    code: Path,
    min_people: int,
) -> Tested:
    """Judge the model of a finished run on a labelled file.

    `reading` holds settings of [data]; the target and the event are the run's, unless named there.
    `code` is the folder of a model factory's module. With a `min_people` of 1, figures are exact.
    """
    preprocessing, model = load_run(run, code)
    task = task_of(preprocessing, threshold or preprocessing.threshold)
    if threshold is not None and not (task.kind == "two classes" and 0 < threshold < 1):
        raise ConfigError("--threshold needs a model of two classes, and lies between 0 and 1")
    data = Data(
        **{"target": preprocessing.target, "event": preprocessing.event} | recall(run, reading)
    )
    rows, notes = sources.labelled(file, preprocessing.columns, data)
    if data.group_column and rows.groups is None:
        raise DataError(f"{file} has no column {data.group_column!r} to tell people by")
    if rows.people < min_people:
        raise DataError(f"{file} has {rows.people} people with a label; results need {min_people}")
    if _was_read_by(run, file):
        notes.append(f"The run itself read {file.name}. Rows that it trained on flatter the model.")
    predictor = Predictor(preprocessing, model)
    predictions = predictor(rows)
    parts = {
        str(name): np.flatnonzero(rows.sites == name) for name in _site_names(rows, data, file)
    }
    shuffled = predictor.shuffled(rows, predictions)
    overall, sites = judge_in_one_place(task, predictions, min_people, parts, shuffled)
    source = "stated" if threshold else "stored"
    tested = Tested(notes=notes)
    tested.add(
        Findings(
            task=task,
            overall=overall,
            sites=sites,
            threshold_source=source if task.positive else None,
            min_people=min_people,
        )
    )
    return tested


def _site_names(rows: Rows, data: Data, file: Path) -> list[str]:
    if rows.sites is None:
        if data.site_column:
            raise DataError(f"{file} has no column {data.site_column!r} to give results by")
        return []
    names = sorted(set(rows.sites.tolist()))
    if len(names) > MAX_PARTICIPANTS:
        raise DataError(f"{data.site_column!r} has over {MAX_PARTICIPANTS:,} different values")
    return names


def _was_read_by(run: Path, file: Path) -> bool:
    if not (path := run / RECORD).exists():
        return False
    record = parse(RunRecord, read_file(path, "the run's record", _RECORD_LIMIT), str(path))
    return not set(record.data.values()).isdisjoint(hashes([file]).values())
