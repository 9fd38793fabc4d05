"""Memory and time as models, participants and rounds grow. Each case has its own process.

    python benchmarks/scale.py

It needs about 10 GB of free disk.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from common import publish

from fedga_secure.bench.overhead import watch
from fedga_secure.report.units import duration, size


def prepare(folder, parameters):
    from synthetic import model

    import fedga_secure as fedga

    key = fedga.generate_key()
    key.server_key().save(folder / "server-key")
    key.encrypt(model(parameters), spool=folder).blob.source.rename(folder / "upload")


def server(folder, participants):
    """Two rounds with siblings. The sites all sign one prepared upload."""
    from dataclasses import asdict

    from fedga_secure import EncryptedModel, ServerKey
    from fedga_secure.keys.identity import Identity
    from fedga_secure.keys.roster import Roster
    from fedga_secure.protocol import messages
    from fedga_secure.protocol.envelope import Agreement, Packet
    from fedga_secure.protocol.inbox import Inbox
    from fedga_secure.protocol.server import Server
    from fedga_secure.runtime.folder import RunFolder
    from fedga_secure.settings.run import Settings
    from fedga_secure.storage import Blob

    hub, sites = Identity("hub"), {str(n): Identity(str(n)) for n in range(participants)}
    roster = Roster(hub.public, {name: site.public for name, site in sites.items()})
    agreement = Agreement(Settings(evolution={"siblings_every": 1}), roster)
    upload, out = EncryptedModel(Blob(folder / "upload")), RunFolder(folder / f"out{participants}")
    with out.open(resume=False):
        machine = Server(hub, agreement, spool=out.spool)
        progress = machine.state.progress
        progress.key, progress.members = (
            ServerKey.load(folder / "server-key").info,
            dict.fromkeys(sites, 9),
        )
        progress.model = messages.Shape(**asdict(upload.header.layout))
        machine.state.models = {role: [upload] for role in ("candidates", "ancestors", "best")}
        for step in machine.steps():
            for name, question in step.asked.items() if isinstance(step, Inbox) else ():
                losses = (1 / question.envelope.round,) * len(question.packet.blobs)
                body = messages.Upload(losses=losses, pick=0, fitness=0, seconds={})
                head = (
                    question.envelope.answer(body, agreement).sign(sites[name], [upload.blob]).head
                )
                step.receive(name, Packet(head, (Blob(folder / "upload"),)))
            if not isinstance(step, Inbox):
                out.save(machine.state, step.record)
                if progress.round == 2:
                    out.finish()
                    return step.record.seconds["mix"]
    return None


def participant(folder, parameters):
    from synthetic import Idle, model

    import fedga_secure as fedga
    from fedga_secure.protocol.picking import Picker
    from fedga_secure.settings.run import Settings

    own, key = model(parameters), fedga.generate_key()
    before = psutil.Process().memory_info().rss
    candidate = key.encrypt(own, spool=folder)
    reply, _ = Picker("a", Settings(), Idle(), own).train(key, [candidate] * 2, 0.1, 1, folder)
    return before, sum(reply.seconds.values())


def many(folder, participants):
    from synthetic import Idle, model

    import fedga_secure as fedga

    start = time.perf_counter()
    result = fedga.train(
        model(4000), [Idle(n % 2) for n in range(participants)], rounds=5, strategy="genetic"
    )
    return time.perf_counter() - start, (result.model[0] - 0.5).abs().max().item()


def long(folder, parameters):
    from synthetic import Idle, model

    import fedga_secure as fedga

    held, me = [], psutil.Process()

    def note(record):
        held.append(sum(each.memory_info().rss for each in (me, *me.children())))

    fedga.train(model(parameters), [Idle()] * 6, rounds=50, on_round=note)
    return held[9], held[29], held[49]


def isolated(case, folder, argument):
    """The case's result, and the peak memory of its process and workers."""
    command = [sys.executable, __file__, case.__name__, folder, str(argument)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        peak = watch(process)
        return json.loads(process.stdout.read()), peak


def whole_runs():
    rows = [["`fedga run` on digits", "CKKS", "plain"]]
    for title, config in (
        ("Defaults: 4,810 parameters, 9 participants, 20 rounds", ""),
        (
            "10M parameters, 3 participants, 3 rounds",
            "participants=3\nrounds=3\nmodel.hidden=[3100,3100]",
        ),
    ):
        rows.append([title])
        for scheme in ("ckks", "plain"):
            with TemporaryDirectory() as folder:
                Path(folder, "c.toml").write_text(config)
                command = [
                    sys.executable,
                    "-m",
                    "fedga_secure",
                    "run",
                    "c.toml",
                    "--scheme",
                    scheme,
                ]
                start = time.perf_counter()
                subprocess.run(
                    [*command, "--out", "out"], cwd=folder, check=True, capture_output=True
                )
                seconds = time.perf_counter() - start
                metrics = json.loads(Path(folder, "out/summary.json").read_text())["metrics"]
                rows[-1].append(f"{duration(seconds)}, {metrics['accuracy']:.1%}")
    publish("performance.md", "whole-runs", rows)


def scaling():
    rows = [["Case", "Memory", "Time"]]
    for parameters in (2_500_000, 25_000_000):
        with TemporaryDirectory() as folder:
            isolated(prepare, folder, parameters)
            for count in (20, 40):
                seconds, peak = isolated(server, folder, count)
                title = f"Server, {parameters / 1e6:g}M parameters, {count} participants"
                rows.append([title, size(peak), f"{duration(seconds)} to mix 4 children"])
    with TemporaryDirectory() as folder:
        for parameters in (11_000_000, 110_000_000):
            (before, seconds), peak = isolated(participant, folder, parameters)
            title, took = (
                f"Participant, {parameters / 1e6:g}M parameters",
                f"{duration(seconds)} for 2 candidates and an upload",
            )
            rows.append([title, f"{size(peak - before)} beyond the model", took])
        for count in (100, 1000):
            (seconds, error), peak = isolated(many, folder, count)
            rows.append(
                [
                    f"{count:,} participants, 5 rounds (error {error:.0e})",
                    size(peak),
                    duration(seconds),
                ]
            )
        for parameters in (50_000, 500_000):
            held, _ = isolated(long, folder, parameters)
            rows.append(
                [
                    f"{parameters:,} parameters, at rounds 10, 30 and 50",
                    ", ".join(map(size, held)),
                    "",
                ]
            )
    publish("performance.md", "scale", rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))))
    else:
        whole_runs()
        scaling()
