"""`fedga compare`."""

from typing import Annotated

from typer import Option

from fedga_secure.cli import options as o
from fedga_secure.cli import terminal
from fedga_secure.cli.training import overrides


def compare(
    config: o.ConfigFile = None,
    data: o.DataPath = None,
    target: o.Target = None,
    schemes: Annotated[
        list[str] | None, Option("--schemes", "--scheme", help="Default: ckks,plain.")
    ] = None,
    strategies: Annotated[
        list[str] | None, Option("--strategies", "--strategy", help="Default: genetic,fedavg.")
    ] = None,
    participants: o.Participants = None,
    rounds: o.Rounds = None,
    seed: o.Seed = None,
    ignore: o.Ignore = None,
    split: o.Split = None,
    alpha: o.Alpha = None,
    site_column: o.SiteColumn = None,
    out: o.Out = None,
) -> None:
    """Run schemes and strategies on the same data, and each participant alone."""
    changes = overrides(locals())
    from fedga_secure.config.file import load_config
    from fedga_secure.report.pages import comparison_page
    from fedga_secure.runtime.folder import RunFolder, fresh_path
    from fedga_secure.storage import write_file

    settings = load_config(config, changes)
    RunFolder(out := out or fresh_path("compare-")).check_usable(resume=False)
    from fedga_secure.runtime.compare import compare

    chosen = o.listed(schemes, ["ckks", "plain"]), o.listed(strategies, ["genetic", "fedavg"])
    comparison = compare(settings, *chosen, terminal.say)
    write_file(out / "comparison.json", comparison.model_dump_json(indent=1))
    write_file(out / "report.html", comparison_page(comparison))
    terminal.table(comparison.runs())
    terminal.table(comparison.sites())
    terminal.say(f"Report: {out / 'report.html'}")
