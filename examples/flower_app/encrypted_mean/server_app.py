"""The server: averages ciphertexts, with a key that opens none."""

import time

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

import fedga_secure as fedga

app = ServerApp()


def ask_all(grid: Grid, kind: str, model: ConfigRecord) -> list[RecordDict]:
    messages = [Message(RecordDict({"model": model}), node, kind) for node in grid.get_node_ids()]
    return [reply.content for reply in grid.send_and_receive(messages)]


@app.main()
def main(grid: Grid, context: Context) -> None:
    key = fedga.ServerKey.load(context.run_config["server-key"])
    while len(list(grid.get_node_ids())) < context.run_config["sites"]:
        time.sleep(0.5)

    model = ConfigRecord()
    for _ in range(context.run_config["rounds"]):
        replies = ask_all(grid, "train", model)
        uploads = [fedga.EncryptedModel.from_bytes(each["model"]["encrypted"]) for each in replies]
        rows = [each["metrics"]["rows"] for each in replies]
        (mean,) = key.mix(uploads, [[count / sum(rows) for count in rows]])
        model = ConfigRecord({"encrypted": mean.to_bytes()})

    scores = [each["metrics"]["accuracy"] for each in ask_all(grid, "evaluate", model)]
    print(f"lowest accuracy at a site: {min(scores):.3f}")
