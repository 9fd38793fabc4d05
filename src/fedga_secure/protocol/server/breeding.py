"""Carrying out evolution's plans on ciphertexts."""

from collections.abc import Sequence

import numpy as np

from fedga_secure.crypto.wire import EncryptedModel
from fedga_secure.evolution import steps
from fedga_secure.protocol.pedigree import Family, Parent
from fedga_secure.protocol.server.caller import Caller
from fedga_secure.recipe import Blend, Recipe


def children(
    caller: Caller,
    parents: Sequence[Parent],
    ciphertexts: Sequence[EncryptedModel],
    blends: Sequence[Blend],
) -> tuple[Family, list[EncryptedModel]]:
    """Combine the parents by each blend, and return the children with their pedigree."""
    shares = np.array([parent.share for parent in parents])
    blends = [blend.on_shares(shares) for blend in blends]
    recipe = Recipe([[index] for index in range(len(parents))], blends)
    return Family.of(parents, blends), caller.key.carry_out(recipe, ciphertexts, spool=caller.spool)


def latest_mean(caller: Caller) -> tuple[Family, EncryptedModel]:
    """Return the latest round's model without momentum: what the run would end with now."""
    progress, models = caller.progress, caller.state.models
    candidates = progress.families["candidates"]
    if len(candidates.parents) == len(progress.ancestors):  # there was no momentum
        return candidates.only(0), models["candidates"][0]
    blends = [steps.first_parent(progress.evolution)]
    family, (model,) = children(caller, progress.ancestors, models["ancestors"], blends)
    return family, model
