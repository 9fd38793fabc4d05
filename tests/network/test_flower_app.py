"""The example's ServerApp and ClientApp, with their messages passed by hand."""

from support import ROOT, python

import fedga_secure as fedga

DRIVER = """
import sys
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from encrypted_mean import client_app, server_app

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
RUN = {"rounds": 2, "sites": 2, "server-key": "server.key"}

class Grid:
    def get_node_ids(self):
        return [2, 3]
    def send_and_receive(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            own = {"site": node, "key": "sites.key"}
            yield client_app.app(message, Context(1, node, own, RecordDict(), RUN))

server_app.app(Grid(), Context(1, 1, {}, RecordDict(), RUN))
assert "torch" not in sys.modules
"""


def test_the_flower_app_trains_on_encrypted_arrays_without_torch(monkeypatch):
    monkeypatch.setenv("FEDGA_PASSPHRASE", "secret")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples/flower_app"), prepend=":")
    key = fedga.generate_key()
    key.save("sites.key"), key.server_key().save("server.key")
    assert float(python("-c", DRIVER).split()[-1]) > 0.95
