"""`fedga serve` and `fedga join`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedga_secure.cli import options as o
from fedga_secure.cli import terminal
from fedga_secure.cli.training import overrides, resumable, status
from fedga_secure.errors import ConfigError, KeyFileError

if TYPE_CHECKING:
    from fedga_secure.config.file import Config
    from fedga_secure.keys.folder import KeyFolder
    from fedga_secure.protocol.envelope import Envelope
    from fedga_secure.protocol.records import RoundRecord

_WAITING = {
    "invite": "to join",
    "train": "to train",
    "assess": "to score",
    "finish": "to fetch the model",
}


def _address(config: "Config") -> str:
    if not config.network.address:
        raise ConfigError('the config needs the server\'s address: [network] address = "host:port"')
    return config.network.address


def _own_name(folder: "KeyFolder", config: "Config", keys: list[str | None], role: str) -> str:
    held = {name: folder.public(name).text for name in folder.names()}
    names = [name for name, text in held.items() if text in keys]
    if len(names) > 1:
        raise KeyFileError(f"{folder.path} holds {', '.join(names)}; choose one with --name")
    if revoked := [
        name for name, text in held.items() if not names and text in config.roster.revoked
    ]:
        raise KeyFileError(f"the identity {revoked[0]!r} has been revoked")
    if not names:
        raise KeyFileError(f"no identity in {folder.path} is in the roster as {role}")
    return names[0]


def serve(
    config: o.FederationFile,
    out: o.Out = None,
    resume: o.Resume = False,
    keys: o.Keys = Path("keys"),
    listen: Annotated[str | None, Option(help="host:port to bind, if not the agreed port.")] = None,
    certificate: Annotated[Path | None, Option(help="Your own TLS certificate chain.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
) -> None:
    """Coordinate a federation. Needs no data, and never holds the run key."""
    from fedga_secure.config.file import load_config
    from fedga_secure.keys.folder import KeyFolder
    from fedga_secure.keys.tls import server_context
    from fedga_secure.network.listener import Endpoint
    from fedga_secure.network.serve import serve
    from fedga_secure.runtime import advice
    from fedga_secure.runtime.folder import fresh_path

    settings, folder = load_config(config, {}), KeyFolder(keys)
    if resume and out is None:
        raise ConfigError("--resume needs the run's folder as --out")
    endpoint = Endpoint.choose(_address(settings), listen)
    name = _own_name(folder, settings, [settings.roster.server], "the server")
    secret = o.passphrase()
    identity, out = folder.load(name, secret), out or fresh_path("server-")
    tls = server_context(certificate or folder.certificate, tls_key or folder.tls_key(name), secret)
    terminal.say(f"Serving on {endpoint}; output in {out}")
    terminal.say(*advice.notes(settings, len(settings.roster.participants)))
    terminal.warn(*advice.warnings(settings))
    with resumable(out), terminal.progress(settings.rounds, log_lines=True) as update:

        def on_round(record: "RoundRecord") -> None:
            terminal.say(f"Round {record.round}: {status(record)}")
            terminal.warn(*(f"  {site}: {why}" for site, why in record.left_out.items()))
            update(record.round, "")

        def on_wait(kind: str, sites: list[str]) -> None:
            names = ", ".join(sites[:5]) + f" and {len(sites) - 5} more" * (len(sites) > 5)
            update(None, f"waiting for {names} {_WAITING.get(kind, 'to share the key')}")

        summary = serve(settings, identity, endpoint, tls, out, resume, on_round, on_wait)
    terminal.facts([*summary.facts(), ("Report", str(out))])
    terminal.say(*summary.notes)


def join(
    config: o.FederationFile,
    data: o.DataPath = None,
    name: Annotated[str | None, Option(help="Which identity, if the folder has several.")] = None,
    out: o.Out = None,
    keys: o.Keys = Path("keys"),
    wait: Annotated[float, Option(min=0, help="Seconds to keep trying to reach the server.")] = 600,
    encoding: o.Encoding = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    sheet: o.Sheet = None,
) -> None:
    """Take part in a federation with this site's data. Only dials out."""
    changes = overrides(locals()) | {"data.path": None}
    from fedga_secure.config.file import load_config
    from fedga_secure.keys.folder import KeyFolder
    from fedga_secure.network.join import Member
    from fedga_secure.protocol.messages import Upload
    from fedga_secure.report import units
    from fedga_secure.runtime.folder import fresh_path

    settings, folder = load_config(config, changes), KeyFolder(keys)
    address = _address(settings)
    name = name or _own_name(
        folder, settings, [*settings.roster.participants.values()], "a participant"
    )
    settings, out = settings.at_site(name, data), out or fresh_path(f"{name}-")
    member = Member(settings, folder.load(name, o.passphrase()), folder, out)
    terminal.say(f"Joining {address} as {name}", *member.notes)
    terminal.warn(*member.warnings)
    with terminal.progress(settings.rounds, log_lines=True) as update:
        update(None, "waiting for the server and the other sites")

        def on_answer(reply: "Envelope") -> None:
            if isinstance(reply.body, Upload):
                done = f"round {reply.round} sent, fitness {reply.body.fitness:.3f}"
                update(reply.round, f"{done}; waiting for the server")

        metrics = member.run(wait, on_answer)
        update(None, "done")
    shown = [(f"Test {key} here", units.metric(key, value)) for key, value in metrics.items()]
    terminal.facts([*shown, ("Model", str(out))])
