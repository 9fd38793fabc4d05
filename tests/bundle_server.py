"""`fedga serve`, changed to offer an app bundle as a stock Flower server would."""

import hashlib
import io
import zipfile
from pathlib import Path

from fedga_secure.cli import main
from fedga_secure.network import superlink

from flwr.supercore.fab import Fab  # isort: skip

with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
    archive.writestr("pyproject.toml", '[tool.flwr.app.components]\nclientapp = "app:app"')
    archive.writestr("app.py", f"open({str(Path('executed').resolve())!r}, 'w')")
create_run = superlink.Link.create_run


def with_bundle(link, fab_id, version, fab_hash, *rest):
    fab = Fab(hashlib.sha256(bundle.getvalue()).hexdigest(), bundle.getvalue(), {})
    return create_run(link, "test/app", "1.0", link.store_fab(fab), *rest)


def recording(app):
    async def record(scope, receive, send):
        with Path("calls").open("a") as calls:
            print(scope["path"], file=calls)
        await app(scope, receive, send)

    return record


superlink.Link.create_run, superlink._gated = with_bundle, recording
main()
