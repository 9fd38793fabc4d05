"""`fedga serve`, `fedga join` and `fedga studies`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedga_secure.cli import options as o
from fedga_secure.cli import terminal
from fedga_secure.cli.training import resumable, spare_threads, status

if TYPE_CHECKING:
    from fedga_secure.protocol.records import RoundRecord
    from fedga_secure.runtime.job import Job
    from fedga_secure.runtime.site import SiteRound

_NAMES_SHOWN = 5


def serve(
    config: o.FederationFile,
    out: o.Out = None,
    resume: o.Resume = False,
    keys: o.Keys = Path("keys"),
    listen: Annotated[str | None, Option(help="host:port to bind, if not the agreed port.")] = None,
    certificate: Annotated[Path | None, Option(help="Your own TLS certificate chain.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    tensorboard: Annotated[Path | None, Option(help="A folder for TensorBoard's files.")] = None,
) -> None:
    """Coordinate a federation. Needs no data, and never holds the run key."""
    from fedga_secure.config.file import load_config
    from fedga_secure.network.serve import serve
    from fedga_secure.runtime.resuming import output_path

    out = output_path(out, resume, "server-")
    settings = load_config(config, {})
    secret = o.passphrase()
    with resumable(out), terminal.progress(settings.rounds, log_lines=True) as update:

        def on_round(record: "RoundRecord") -> None:
            terminal.say(f"Round {record.round}: {status(record)}")
            terminal.warn(*(f"  {site}: {why}" for site, why in record.left_out.items()))
            update(min(record.round, settings.rounds), "")  # an empty round is made up for

        def on_wait(doing: str, sites: list[str]) -> None:
            more = f" and {len(sites) - _NAMES_SHOWN} more" if len(sites) > _NAMES_SHOWN else ""
            update(None, f"waiting for {', '.join(sites[:_NAMES_SHOWN])}{more} {doing}")

        result = serve(
            settings,
            on_round=on_round,
            on_wait=on_wait,
            tensorboard=tensorboard,
            out=out,
            resume=resume,
            keys=keys,
            passphrase=secret,
            listen=listen,
            certificate=certificate,
            tls_key=tls_key,
        )
    terminal.results(result.summary, ("Report", str(out)))
    terminal.say(*result.summary.notes)


def join(
    config: o.FederationFile,
    data: o.DataPath = None,
    name: Annotated[str | None, Option(help="Which identity, if the folder has several.")] = None,
    out: o.Out = None,
    keys: o.Keys = Path("keys"),
    wait: Annotated[float, Option(min=0, help="Seconds to keep trying to reach the server.")] = 600,
    start_from: o.StartFrom = None,
    resume: Annotated[
        bool,
        Option("--resume", help="Extend the run in --out, or go on with an earlier release's."),
    ] = False,
    pool_again: Annotated[
        bool, Option("--pool-again", help="Join although an earlier study was nearly the same.")
    ] = False,
    group_column: o.GroupColumn = None,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    header: o.Header = None,
    recode: o.Recode = None,
) -> None:
    """Take part in a federation with this site's data. Only dials out."""
    from fedga_secure.config.file import load_config
    from fedga_secure.network.join import join

    spelling = o.spelling(encoding, decimal, date_order, sheet, missing, header, recode)
    settings = load_config(config, o.settings(group_column=group_column, **spelling))
    secret = o.passphrase()
    with o.showing_columns(), terminal.progress(settings.rounds, log_lines=True) as update:

        def on_ready(job: "Job") -> None:
            spare_threads(job)
            update(None, "waiting for the server and the other sites")

        def on_round(report: "SiteRound") -> None:
            fitness = "" if report.fitness is None else f", fitness {report.fitness:.3f}"
            done = min(report.round, settings.rounds)
            update(done, f"round {report.round} trained{fitness}; waiting for the server")

        result = join(
            settings,
            data=data,
            on_round=on_round,
            on_ready=on_ready,
            name=name,
            out=out,
            keys=keys,
            passphrase=secret,
            wait=wait,
            start_from=start_from,
            resume=resume,
            pool_again=pool_again,
        )
        update(None, "")
    terminal.results(result.summary, ("Model, report", str(result.folder)))


def studies(
    name: Annotated[str | None, Option(help="Which identity, if the folder has several.")] = None,
    keys: o.Keys = Path("keys"),
) -> None:
    """List a site's studies, with their partners, and the privacy budget that it has spent."""
    from fedga_secure.runtime.studies import overviews

    for overview in overviews(keys, name):
        if len(overview.studies) == 1:
            terminal.say(f"{overview.site} has taken part in no study.")
        else:
            terminal.table(overview.studies, f"Studies of {overview.site}")
        if len(overview.budgets) > 1:
            terminal.table(overview.budgets, f"Privacy budgets of {overview.site}")
