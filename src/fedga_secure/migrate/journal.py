"""Release 0.2's journal, in which an upload could always be opened, and studies had no entry."""

from collections.abc import Iterator
from pathlib import Path

from fedga_secure.parties.journal import Entry, Journal


def open_journal(path: Path, site: str) -> Journal:
    """Open a site's journal, which other `join` processes may share, whichever release began it."""

    def upgraded(entry: Entry) -> Iterator[Entry]:
        yield entry
        if entry.version > 1 or entry.event != "upload":
            return
        partners = None if entry.purpose == "model" else tuple(sorted(entry.group))
        if partners and entry.round == 0:
            own = {site: entry.group.get(site, 0)}
            yield Entry(run=entry.run, event="study", time=entry.time, group=own, partners=partners)
        yield entry.model_copy(update={"event": "reveal", "partners": partners})

    return Journal(path, is_shared=True, upgrade=upgraded)
