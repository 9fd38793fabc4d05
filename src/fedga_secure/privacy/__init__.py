"""Differential privacy. docs/privacy.md has the guarantee and its argument.

The protocol is given only a `learners.PrivateLearner`. That reads its people's data only to feed
`mechanism`, after `budget` has noted the charge, and all else is computed from what comes out.
"""

import logging
from importlib import import_module

# Importing Opacus sets up the root logger unless it has a handler, and that is the user's to do.
logging.root.addHandler(_placeholder := logging.NullHandler())
import_module("opacus")
logging.root.removeHandler(_placeholder)
