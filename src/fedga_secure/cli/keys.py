"""`fedga keys`."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fedga_secure.cli import options as o
from fedga_secure.cli import terminal

if TYPE_CHECKING:
    from fedga_secure.parties.folder import KeyFolder

app = Typer(
    help="Identities, the roster and TLS certificates.",
    no_args_is_help=True,
    rich_markup_mode="markdown",
)
Name = Annotated[str, Argument(help="The identity's name.")]
RosterFile = Annotated[Path, Argument(help="The config that holds the roster.")]
DEFAULT = Path("keys")
_LEFT = "the old passphrase does not open it, or it is not the key of a certificate made here."


def _folder(path: Path) -> "KeyFolder":
    from fedga_secure.parties.folder import KeyFolder

    return KeyFolder(path)


@app.command()
def new(name: Name, keys: o.Keys = DEFAULT) -> None:
    """Make an identity, encrypted under a passphrase."""
    identity = _folder(keys).create(name, o.passphrase(new=True))
    terminal.say(f"Made {name} in {keys}, fingerprint {identity.public.fingerprint}")


@app.command("list")
def list_(keys: o.Keys = DEFAULT) -> None:
    """List the key folder's identities."""
    folder = _folder(keys)
    terminal.facts((name, folder.public(name).fingerprint) for name in folder.names())
    if not folder.names():
        terminal.say(f"No identities in {keys}.")


@app.command()
def inspect(
    what: Annotated[str, Argument(help="A name, an exported file, or a config with a roster.")],
    keys: o.Keys = DEFAULT,
) -> None:
    """Show fingerprints, to compare over the phone."""
    from fedga_secure.config.file import load_config
    from fedga_secure.parties.identity import PublicIdentity
    from fedga_secure.parties.roster import read_exported

    if what.endswith(".toml"):
        roster = load_config(Path(what), {}).roster
        entries = [("(server)", roster.server), *roster.participants.items()]
        entries += [(f"{name} (revoked)", text) for text, name in roster.revoked.items()]
        terminal.facts((name, PublicIdentity(text).fingerprint) for name, text in entries if text)
        return
    name, public = (
        read_exported(Path(what)) if Path(what).is_file() else (what, _folder(keys).public(what))
    )
    terminal.facts(
        [("Name", name), ("Fingerprint", public.fingerprint), ("Public key", public.text)]
    )


@app.command()
def export(name: Name, keys: o.Keys = DEFAULT) -> None:
    """Print an identity's public half, to send to the others."""
    terminal.say(f"{_folder(keys).public(name).text} {name}")


@app.command()
def passphrase(name: Name, keys: o.Keys = DEFAULT) -> None:
    """Change a passphrase. Services give the new one in FEDGA_NEW_PASSPHRASE."""
    folder, old = _folder(keys), o.passphrase()
    folder.load(name, old)  # a wrong one fails before the next prompt
    chosen = o.passphrase("New passphrase", new=True, variable="FEDGA_NEW_PASSPHRASE")
    left = folder.change_passphrase(name, old, chosen)
    terminal.say(f"Changed the passphrase of {name}.")
    terminal.warn(*(f"{path} was left as it is: {_LEFT}" for path in left))


@app.command()
def rotate(name: Name, keys: o.Keys = DEFAULT) -> None:
    """Replace an identity's key, between runs. The old one is kept as .retired."""
    folder, secret = _folder(keys), o.passphrase()
    identity = folder.rotate(folder.load(name, secret), secret)
    terminal.say(
        f"{name} now has fingerprint {identity.public.fingerprint}",
        "In each roster, revoke the old key and add the new one.",
    )


@app.command()
def add(
    roster: RosterFile,
    exported: Annotated[list[Path], Argument(help="Files written by `fedga keys export`.")],
    server: Annotated[bool, Option("--server", help="As the coordinator.")] = False,
) -> None:
    """Add identities to a roster."""
    from fedga_secure.parties.roster import add, read_exported

    for name, public in [read_exported(file) for file in exported]:
        add(roster, name, public, server=server)
        terminal.say(f"Added {name}; confirm its fingerprint with its owner: {public.fingerprint}")


@app.command()
def revoke(
    roster: RosterFile, name: Annotated[str, Argument(help="A participant, or 'server'.")]
) -> None:
    """Remove an identity from a roster for good."""
    from fedga_secure.parties.roster import revoke

    terminal.say(f"Revoked {name}, {revoke(roster, name).fingerprint}. Send everyone the new file.")


@app.command()
def certificate(
    hosts: Annotated[list[str], Argument(help="The server's names or IP addresses.")],
    days: Annotated[int, Option(min=1, max=3650)] = 365,
    keys: o.Keys = DEFAULT,
) -> None:
    """Make the server's TLS certificate and key."""
    folder = _folder(keys)
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days)
    secret = o.passphrase("The server identity's passphrase", new=True)
    folder.make_certificate(hosts, expires, secret)
    terminal.say(
        f"Made {folder.certificate}, valid until {expires:%Y-%m-%d}. "
        f"Send it to the sites; keep {keys / 'tls.key'}."
    )
