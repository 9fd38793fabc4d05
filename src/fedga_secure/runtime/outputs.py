"""What a party that holds the model makes of it at the end: test results, and its files."""

import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from torch import nn

from fedga_secure.analyses.metrics.threshold import EVEN
from fedga_secure.disclosure import spending
from fedga_secure.learning import models, modes
from fedga_secure.parties.agreement import Agreement
from fedga_secure.protocol.site.journal import Past
from fedga_secure.protocol.site.opening import Outcome
from fedga_secure.report import record
from fedga_secure.report.guarantee import Guarantee
from fedga_secure.report.pages import site_page
from fedga_secure.report.record import RunRecord, Sending
from fedga_secure.report.statement import Statement
from fedga_secure.report.summary import SiteSummary, Summary, without_values
from fedga_secure.runtime.folder import write_reports
from fedga_secure.runtime.job import Job
from fedga_secure.runtime.row_job import RowJob
from fedga_secure.storage import write_file


def add_results(
    summary: Summary | SiteSummary,
    job: Job,
    model: nn.Module,
    outcome: Outcome,
    *,
    local: bool,
    own: Mapping[str, nn.Module] | None = None,
) -> None:
    """Comes before `store_model`, since the threshold is one of the results.

    `own` are the sites' models, where local parameters make them differ from `model`.
    """
    sums, noisy, model = outcome.evaluation, None, job.for_testing(model)
    own = {name: job.for_testing(each) for name, each in (own or {}).items()}
    if job.protection and summary.guarantee:
        sums, noisy = (), job.protection.conclude(sums)
        summary.guarantee = summary.guarantee.as_spent(job.protection.receipt().sites, noisy, local)
        summary.privacy = summary.guarantee.amend(summary.privacy)
    if not isinstance(job, RowJob):
        summary.metrics = {n: v for n, v in job.measure(model).items() if math.isfinite(v)}
        return
    with modes.evaluating(model):
        findings = job.findings(model, sums, outcome.evaluators, local=local, own=own)
    if noisy:
        findings.threshold_chosen = noisy.threshold not in (EVEN, job.scaling.model.threshold)
        if not local:
            findings.overall, findings.is_noisy = noisy, True
            findings.summed_over = outcome.evaluators
    summary.add(findings)


def store_model(job: Job, model: nn.Module, folder: Path) -> None:
    if job.protection:
        write_file(folder / spending.FILE, job.protection.receipt().model_dump_json())
    for name, text in job.files().items():
        write_file(folder / name, text)
    models.publish(model, folder)


def data_hashes(job: Job) -> dict[str, str]:
    return dict(job.data) if isinstance(job, RowJob) else {}


def publish_at_site(
    folder: Path,
    job: Job,
    model: nn.Module,
    outcome: Outcome,
    agreement: Agreement,
    name: str,
    run: str,
    past: Past,
    started: datetime,
) -> SiteSummary:
    summary = SiteSummary(
        site=name,
        settings=without_values(agreement.terms),
        rounds=outcome.rounds,
        final_round=outcome.bred_in,
        finished=outcome.finished,
        guarantee=Guarantee.agreed(agreement.settings.privacy),
        privacy=Statement(agreement.settings, networked=True).paragraphs(),
        notes=job.notes,
    )
    add_results(summary, job, model, outcome, local=False)
    store_model(job, model, folder)
    account = RunRecord(
        party=name,
        run=run,
        started=min([started, *(entry.time for entry in past.uploads)]),
        fingerprints=record.fingerprints(past.key, agreement.roster),
        settings_digest=agreement.digest,
        data=data_hashes(job),
        model=record.model_hash(folder),
        epsilon_spent=summary.guarantee.sites if summary.guarantee else None,
        uploads=[
            Sending(what=e.purpose, round=e.round, group=sorted(e.group), size=e.size, time=e.time)
            for e in past.uploads
        ],
    )
    write_reports(folder, summary, account, site_page(summary, account))
    return summary
