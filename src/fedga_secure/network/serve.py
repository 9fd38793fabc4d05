"""`fedga serve`: the coordinator's side of a federation."""

import ssl
import time
from collections.abc import Callable
from pathlib import Path

from fedga_secure.config.file import Config
from fedga_secure.keys.identity import Identity
from fedga_secure.keys.roster import Roster
from fedga_secure.network.fleet import Fleet
from fedga_secure.network.link import Link
from fedga_secure.network.listener import Endpoint, listening
from fedga_secure.network.transport import FlowerTransport
from fedga_secure.protocol.envelope import Agreement
from fedga_secure.protocol.records import RoundRecord
from fedga_secure.protocol.server import Server
from fedga_secure.report.summary import Summary
from fedga_secure.runtime import advice
from fedga_secure.runtime.coordinator import coordinate, summarise
from fedga_secure.runtime.folder import RunFolder


def serve(
    config: Config,
    identity: Identity,
    endpoint: Endpoint,
    tls: ssl.SSLContext,
    out: Path,
    resume: bool,
    on_round: Callable[[RoundRecord], object],
    on_wait: Callable[[str, list[str]], object],
) -> Summary:
    start, folder = time.perf_counter(), RunFolder(out)
    agreement = Agreement(config, Roster.from_section(config.roster))
    with folder.open(resume) as state:
        server = Server(identity, agreement, state, spool=folder.spool)
        link = Link(agreement.roster, folder.spool)
        transport = FlowerTransport(link, config, on_wait)

        def save(record: RoundRecord | None) -> None:
            folder.save(server.state, record)
            if record:
                on_round(record)

        with listening(Fleet(link), endpoint, tls):
            coordinate(server, transport, save)
        progress, history = server.state.progress, folder.history()
        summary = summarise(server, history, time.perf_counter() - start)
        summary.notes = advice.notes(config, len(agreement.roster.participants))
        if missing := sorted(progress.members.keys() - progress.delivered):
            save(None)
            summary.notes.append(
                f"Not yet delivered to {', '.join(missing)}; serve with --resume once they return."
            )
        folder.publish(summary, history)
        if not missing:
            folder.finish()
    return summary
