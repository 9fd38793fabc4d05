"""A federation across machines, with Flower's SuperLink and Fleet API as the transport."""

import logging
import os

from fedga_secure.errors import require

require("flwr", "flower", "A networked run")

# Flower reads these when it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
logging.getLogger("flwr").disabled = True
