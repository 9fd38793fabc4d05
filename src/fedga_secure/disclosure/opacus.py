"""The parts of Opacus that are used, imported without its side effect on logging."""

import logging

# Importing Opacus sets up the root logger unless it has a handler, and that is the user's to do.
_placeholder = logging.NullHandler()
logging.root.addHandler(_placeholder)
try:
    from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
    from opacus.optimizers import DPOptimizer
    from opacus.utils.uniform_sampler import UniformWithReplacementSampler
finally:
    logging.root.removeHandler(_placeholder)

__all__ = ["DPOptimizer", "UniformWithReplacementSampler", "compute_rdp", "get_privacy_spent"]
