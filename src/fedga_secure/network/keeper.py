"""Storing what a run delivers to a site: its model, its own results, its report and its record."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from torch import nn

from fedga_secure.config.file import Config
from fedga_secure.data import remembered, trained
from fedga_secure.errors import ConfigError
from fedga_secure.learning import models
from fedga_secure.network.site_folder import PICK, Receipt, SiteFolder
from fedga_secure.parties.agreement import Agreement
from fedga_secure.protocol.site.journal import Journal
from fedga_secure.protocol.site.opening import Outcome
from fedga_secure.records import parse
from fedga_secure.report import record
from fedga_secure.report.summary import SiteSummary
from fedga_secure.runtime.job import Job
from fedga_secure.runtime.outputs import publish_at_site
from fedga_secure.storage import read_file


@dataclass(frozen=True)
class SiteResult:
    model: nn.Module = field(repr=False)
    pick: nn.Module = field(repr=False)  # what this site would keep; often `model` itself
    summary: SiteSummary
    folder: Path


@dataclass(frozen=True)
class Keeper:
    folder: SiteFolder
    name: str
    config: Config
    agreement: Agreement
    job: Job
    model: nn.Module  # the one that trains
    journal: Journal
    started: datetime = field(default_factory=record.now)

    def store(self, outcome: Outcome) -> None:
        path, run, digest = self.folder.path, outcome.model.run, outcome.model.blob.digest
        # A run that stopped may be resumed, and must find its model's modes as they were.
        model = self.model if outcome.finished else models.clone(self.model)
        # A model is released once, or its noise could be averaged out.
        is_released = self.folder.receipt == Receipt(run=run, model=digest)
        if not is_released:
            self.folder.note(Receipt(run=run))
            (path / PICK).unlink(missing_ok=True)
        if outcome.pick.blob.digest != digest and not (path / PICK).exists():
            models.save(outcome.release(outcome.pick, model), path / PICK)
        if is_released:
            models.load(model.eval(), path / trained.MODEL)
        else:
            outcome.release(outcome.model, model)
        remembered.remember(path, self.config.data)
        past = self.journal.of(run)
        publish_at_site(
            path, self.job, model, outcome, self.agreement, self.name, run, past, self.started
        )
        self.folder.note(Receipt(run=run, model=digest))

    def result(self) -> SiteResult:
        """From the folder, since an earlier `join` may have stored it."""
        path = self.folder.path
        if not self.folder.receipt:
            raise ConfigError(f"this run's model went to an earlier `join`, and is not in {path}")
        model = pick = self.model.eval()
        models.load(model, path / trained.MODEL)
        if (path / PICK).exists():
            models.load(pick := models.clone(model), path / PICK)
        file = path / "summary.json"
        return SiteResult(
            model, pick, parse(SiteSummary, read_file(file, "the summary"), str(file)), path
        )
