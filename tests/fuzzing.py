"""Our parsers, each with a valid input to mutate. Only FedGAError may come out of them.

The test suite drives them with hypothesis. For a longer, coverage-guided run:

    pip install atheris && python tests/fuzzing.py -max_total_time=300
"""

import contextlib
import sys
import tempfile
from functools import cache
from pathlib import Path


@cache
def targets():
    import torch
    from support import Federation, vector

    import fedga_secure as fedga
    from fedga_secure.config.file import Config, load_config
    from fedga_secure.crypto.lockbox import read_lockbox
    from fedga_secure.data import sources
    from fedga_secure.migrate.keys import StoredKey
    from fedga_secure.parties.roster import read_exported
    from fedga_secure.protocol import envelope
    from fedga_secure.records import parse
    from fedga_secure.storage import Blob

    samples, scratch = Path(__file__).parent / "samples", tempfile.TemporaryDirectory()
    federation = Federation(3, scheme="plain")
    federation.fill(federation.until("train"))
    inbox = federation.until("train")
    asked, run, secrets = inbox.asked["b"].packet, federation.progress.run, federation.secrets
    upload, signer = federation.reply(inbox, "a"), federation.identities["a"]

    def on_file(read):
        def call(data):
            (path := Path(scratch.name, "input")).write_bytes(data)
            read(path)

        return call

    def receive(head):
        inbox.received.clear()
        inbox.receive("a", envelope.Packet(head, upload.blobs))

    def signed(content):
        """A roster member can sign anything, so what lies behind the signature is fuzzed too."""
        signature = signer.sign(b"fedga message 3\n" + content)
        receive(upload.head[:6] + bytes([len(signature)]) + signature + content)

    def model_of(key):
        model = vector(torch.zeros(5))

        def call(data):
            encrypted = fedga.EncryptedModel(Blob(data))  # past the checksum
            (child,) = key.server_key().mix([encrypted] * 2, [[1.5, -0.5]])
            fedga.Key(key.stored).decrypt(child, model)

        return call, key.encrypt(model).to_bytes()

    def child_of(key):
        model = vector(torch.zeros(5))
        (child,) = key.server_key().mix([key.encrypt(model)], [[1]])
        return lambda d: fedga.Key(key.stored).decrypt(
            fedga.EncryptedModel(Blob(d)), model
        ), child.to_bytes()

    def old_model_of(scheme, form):
        key, model = fedga.Key.load(samples / f"{scheme}.key", "sample"), vector(torch.zeros(3))
        data = (samples / f"{scheme}.{form}").read_bytes()
        return lambda d: fedga.Key(key.stored).decrypt(fedga.EncryptedModel(Blob(d)), model), data

    def request(content):
        """So can the server, and a site must decline for a reason of ours."""
        signature = federation.coordinator.sign(b"fedga message 3\n" + content)
        head = asked.head[:6] + bytes([len(signature)]) + signature + content
        federation.vaults["b"].put(run, secrets)
        if error := federation.participant("b").answer(envelope.Packet(head, asked.blobs)).error:
            raise error

    keys = {scheme: fedga.generate_key(scheme) for scheme in ("ckks", "paillier", "plain")}
    return {
        **{f"{scheme} upload": model_of(key) for scheme, key in keys.items()},
        **{f"{scheme} child": child_of(key) for scheme, key in keys.items()},
        "old upload": old_model_of("ckks", "upload"),
        "old child": old_model_of("paillier", "child"),
        "signed request": (request, asked.head[7 + asked.head[6] :]),
        "packet": (receive, upload.head),
        "signed message": (signed, upload.head[7 + upload.head[6] :]),
        "server key": (fedga.ServerKey.from_bytes, keys["paillier"].server_key().to_bytes()),
        "run key": (
            lambda data: fedga.Key(parse(StoredKey, data, "the key")),
            keys["paillier"].material.model_dump_json().encode(),
        ),
        "identity file": (
            on_file(lambda path: read_lockbox(path, "identity")),
            (samples / "north.identity").read_bytes(),
        ),
        "exported identity": (on_file(read_exported), f"{signer.public.text} a".encode()),
        "config": (
            on_file(lambda path: load_config(path, {})),
            (samples / "federation.toml").read_bytes(),
        ),
        "table": (
            on_file(lambda path: sources.load(Config(data={"path": path, "target": "y"}))),
            b"a;b;c;y\n" + b'1,5;"x";13.02.2024;no\n-2e1;z;;yes\n' * 7,
        ),
    }


def attempt(name, edits, cut=None):
    """Feed a parser its valid input, with bytes replaced at the given places."""
    from fedga_secure import FedGAError

    parser, valid = targets()[name]
    data = bytearray(valid)
    for at, removed, inserted in edits:
        at %= len(data) + 1
        data[at : at + removed] = inserted
    with contextlib.suppress(FedGAError):
        parser(bytes(data[:cut]))
        return True
    return False


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["fedga_secure"]):
        names = list(targets())

    def one_input(data):
        source = atheris.FuzzedDataProvider(data)
        name, edits = source.PickValueInList(names), []
        while source.remaining_bytes():
            size = source.ConsumeIntInRange(0, 8)
            removed = size if source.ConsumeBool() else source.ConsumeIntInRange(0, 8)
            edits.append((source.ConsumeIntInRange(0, 2000), removed, source.ConsumeBytes(size)))
        attempt(name, edits)

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
