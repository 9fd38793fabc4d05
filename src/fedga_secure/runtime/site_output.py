"""Storing what a run delivers to a site that has a folder of its own."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from torch import nn

from fedga_secure.config.file import Config
from fedga_secure.data import remembered
from fedga_secure.errors import ConfigError
from fedga_secure.learning import models
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.journal import Journal
from fedga_secure.protocol.site.outcome import Outcome
from fedga_secure.protocol.site.workspace import Models
from fedga_secure.records import parse
from fedga_secure.report import record
from fedga_secure.report.summary import SiteSummary
from fedga_secure.runtime.folder import JSON_LIMIT, MODEL, PICK, SUMMARY, Receipt, SiteFolder
from fedga_secure.runtime.job import Job
from fedga_secure.runtime.outputs import publish_at_site
from fedga_secure.storage import read_file


@dataclass(frozen=True)
class SiteResult:
    """What `fedga.join` returns.

    Attributes:
        model: The global model, in eval mode, with this site's local parameters if it has any.
        pick: The final candidate that this site preferred. It is often `model` itself.
        summary: The site's own test results, the joint ones, and how the run went.
        folder: Where the model and the report were written.
        analysis: What your own analysis returned, if you gave one and all sites took part.
    """

    model: nn.Module = field(repr=False)
    pick: nn.Module = field(repr=False)
    summary: SiteSummary
    folder: Path
    analysis: Any = None


@dataclass(frozen=True)
class SiteOutput:
    """Writes a site's model, results, report and record."""

    folder: SiteFolder
    name: str
    config: Config
    agreement: Agreement
    job: Job
    models: Models
    journal: Journal
    started: datetime = field(default_factory=record.now)

    def check_run(self, run: str) -> None:
        """Refuse a run whose results would replace another's."""
        self.folder.check_nothing_is_lost(run)

    def store(self, outcome: Outcome) -> None:
        """Release the model and write everything. A model that is delivered again is kept."""
        path, run, digest = self.folder.path, outcome.model.run, outcome.model.blob.digest
        # A model is released once, or its noise could be averaged out.
        is_released = self.folder.receipt == Receipt(run=run, model=digest)
        if not is_released:
            self.folder.claim_results(Receipt(run=run))
            (path / PICK).unlink(missing_ok=True)
        if outcome.pick.blob.digest != digest and not (path / PICK).exists():
            models.save(outcome.release(outcome.pick, self.models), path / PICK)
        model = self._stored(MODEL) if is_released else outcome.release(outcome.model, self.models)

        remembered.remember(path, self.config.data)
        past = self.journal.of(run)
        publish_at_site(
            path,
            self.job,
            self._on_device(model),
            outcome,
            self.agreement,
            self.name,
            run,
            past,
            self.started,
        )
        self.folder.claim_results(Receipt(run=run, model=digest))
        if not outcome.finished:
            message = "The run has stopped; its best model is in %s."
            logging.getLogger("fedga_secure").warning(message, path)

    @property
    def has_final_model(self) -> bool:
        """Whether this `join` or an earlier one has stored the model of a run that finished."""
        receipt = self.folder.receipt
        return bool(receipt and receipt.model and self._summary().finished)

    def result(self, analysis: Any = None) -> SiteResult:
        """Read the result from the folder, since an earlier `join` may have stored it."""
        path = self.folder.path
        if not self.folder.receipt:
            raise ConfigError(f"this run's model went to an earlier `join`, and is not in {path}")
        model = self._on_device(self._stored(MODEL))
        pick = self._on_device(self._stored(PICK)) if (path / PICK).exists() else model
        return SiteResult(model, pick, self._summary(), path, analysis)

    def _summary(self) -> SiteSummary:
        file = self.folder.path / SUMMARY
        return parse(SiteSummary, read_file(file, "the summary", JSON_LIMIT), str(file))

    def _stored(self, file: str) -> nn.Module:
        model = self.models.initial().eval()
        models.load(model, self.folder.path / file)
        return model

    def _on_device(self, model: nn.Module) -> nn.Module:
        return models.to_device(model, self.models.device)
