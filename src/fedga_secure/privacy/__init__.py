"""Differential privacy. docs/privacy.md has the guarantee and its argument.

The protocol is given only a `learners.PrivateLearner`. That reads its people's data only to feed
`mechanism`, after `budget` has noted the charge, and all else is computed from what comes out.
"""
