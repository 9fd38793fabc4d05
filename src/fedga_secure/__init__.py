"""Train one PyTorch model across organisations that cannot pool their data.

Each site trains on its own rows and uploads its model encrypted and masked. The server breeds the
next model from groups' sums by a genetic algorithm, and can decrypt nothing.

    import fedga_secure as fedga

    result = fedga.train(model, [first_dataset, second_dataset, third_dataset], rounds=10)
    trained = result.model

Where to look next, with `help(fedga.train)` and the like:

- On one machine: `train`, which returns a `Result` with a `RoundRecord` for each round.
- Across a network, with the flower extra: `serve` at the coordinator, and `join` at each site.
- Settings: `Training`, `Evolution` and `Privacy`.
- Your own training step: `Learner` and `Score`.
- Your own genetic operators: `Population`, `Pool` and `Mutation`.
- Your own joint statistics: `analyse`, `join_analysis` and `together`.
- The encryption alone: `generate_key`, `Key`, `ServerKey` and `EncryptedModel`.

The package's own errors are all of the type `FedGAError`. Names load on first use, so that a server
or a worker process never imports torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedga_secure.analyses.sums import together as together
    from fedga_secure.errors import FedGAError as FedGAError
    from fedga_secure.evolution.population import Mutation as Mutation
    from fedga_secure.evolution.population import Pool as Pool
    from fedga_secure.evolution.population import Population as Population
    from fedga_secure.learning.learner import Learner as Learner
    from fedga_secure.learning.learner import Score as Score
    from fedga_secure.network.join import join as join
    from fedga_secure.network.join import join_analysis as join_analysis
    from fedga_secure.network.serve import serve as serve
    from fedga_secure.protocol.records import RoundRecord as RoundRecord
    from fedga_secure.runtime.library import analyse as analyse
    from fedga_secure.runtime.library import train as train
    from fedga_secure.runtime.local_results import Result as Result
    from fedga_secure.settings.evolution import Evolution as Evolution
    from fedga_secure.settings.privacy import Privacy as Privacy
    from fedga_secure.settings.training import Training as Training
    from fedga_secure.standalone.encrypted_model import EncryptedModel as EncryptedModel
    from fedga_secure.standalone.key import Key as Key
    from fedga_secure.standalone.key import generate_key as generate_key
    from fedga_secure.standalone.server_key import ServerKey as ServerKey

_HOMES = {
    "EncryptedModel": "standalone.encrypted_model",
    "Evolution": "settings.evolution",
    "FedGAError": "errors",
    "Key": "standalone.key",
    "Learner": "learning.learner",
    "Mutation": "evolution.population",
    "Pool": "evolution.population",
    "Population": "evolution.population",
    "Privacy": "settings.privacy",
    "Result": "runtime.local_results",
    "RoundRecord": "protocol.records",
    "Score": "learning.learner",
    "ServerKey": "standalone.server_key",
    "Training": "settings.training",
    "analyse": "runtime.library",
    "generate_key": "standalone.key",
    "join": "network.join",
    "join_analysis": "network.join",
    "serve": "network.serve",
    "together": "analyses.sums",
    "train": "runtime.library",
}

if not TYPE_CHECKING:
    # `import *` and `help` must work without the flower extra.
    __all__ = [
        name for name in _HOMES if not _HOMES[name].startswith("network") or find_spec("flwr")
    ]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
