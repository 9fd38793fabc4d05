"""`fedga.serve`: the coordinator's side of a federation."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedga_secure.errors import ConfigError
from fedga_secure.evolution.population import Crossover, Mutate, Selection
from fedga_secure.evolution.strategies import strategy_for
from fedga_secure.network import party
from fedga_secure.network.fleet import Fleet
from fedga_secure.network.link import Link
from fedga_secure.network.listener import Endpoint, listening
from fedga_secure.network.transport import FlowerTransport
from fedga_secure.parties.agreement import Agreement
from fedga_secure.parties.folder import KeyFolder
from fedga_secure.parties.roster import Roster
from fedga_secure.parties.tls import server_context
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server.run import Server
from fedga_secure.report.summary import Summary
from fedga_secure.report.tensorboard import tracking
from fedga_secure.runtime import advice, extension
from fedga_secure.runtime.coordinator import coordinate, log, summarise
from fedga_secure.runtime.folder import RunFolder, fresh_path


@dataclass(frozen=True)
class ServerResult:
    """A server never has a readable model."""

    history: list[RoundRecord] = field(repr=False)
    summary: Summary
    folder: Path


def serve(
    config: party.ConfigSource,
    *,
    selection: Selection | None = None,
    crossover: Crossover | None = None,
    mutation: Mutate | None = None,
    on_round: Callable[[RoundRecord], object] | None = None,
    on_wait: Callable[[str, list[str]], object] | None = None,
    tensorboard: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    keys: str | Path = "keys",
    passphrase: str | None = None,
    listen: str | None = None,
    certificate: str | Path | None = None,
    tls_key: str | Path | None = None,
    **settings: Any,
) -> ServerResult:
    """Coordinate the federation in `config`, a TOML file with the roster and the address.

    `settings` are those of `fedga.train`, such as `rounds` and `training`. They replace the file's,
    and every party must give the same. See docs/deployment.md.
    """
    start, config = time.perf_counter(), party.agreed(config, settings)
    if resume and out is None:
        raise ConfigError("resume needs the run's folder as out")
    endpoint = Endpoint.choose(party.address_in(config), listen)
    strategy = strategy_for(config, selection=selection, crossover=crossover, mutation=mutation)
    folder, own = RunFolder(Path(out or fresh_path("server-"))), KeyFolder(Path(keys))
    earlier = extension.of_run(folder, config) if resume else None
    roster = Roster.from_section(config.roster)
    agreement = Agreement(config, roster, earlier.run if earlier else None)
    name = party.own_name(own, config, [config.roster.server], "the server")
    identity = own.load(name, secret := party.passphrase_or_variable(passphrase))
    pair = Path(certificate or own.certificate), Path(tls_key or own.tls_key(name))
    tls = server_context(*pair, secret)
    notes = advice.notes(config, len(config.roster.participants))
    notes += [earlier.note] if earlier else []

    with (
        folder.open(resume, extending=bool(earlier)) as stored,
        tracking(tensorboard, on_round) as on_round,
    ):
        state = stored or (earlier.state(config) if earlier else None)
        server = Server(identity, agreement, state, strategy, folder.spool)
        link = Link(agreement.roster, folder.spool)

        def save(record: RoundRecord | None) -> None:
            folder.save(server.state, record)
            if record and on_round:
                on_round(record)

        with listening(Fleet(link), endpoint, tls):
            log.info("Serving on %s; output in %s", endpoint, folder.path)
            if server.state.progress.old_run:
                log.info("Release 0.1 began this run, so each site must join with --resume.")
            if earlier:
                log.info("Each site must join with --resume, and its earlier folder as --out.")
            for warning in advice.warnings(config):
                log.warning(warning)
            coordinate(server, FlowerTransport(link, config.deadline, on_wait), save)
        history, missing = folder.history(), server.state.progress.undelivered
        summary = summarise(server, history, time.perf_counter() - start)
        summary.notes = notes
        if missing:
            summary.notes.append(
                f"Not yet delivered to {', '.join(missing)}; serve with --resume once they return."
            )
        folder.publish(server, summary, history)
        if not missing:
            folder.finish()
    return ServerResult(history, summary, folder.path)
