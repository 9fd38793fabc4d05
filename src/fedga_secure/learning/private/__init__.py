"""Training with differential privacy, by DP-SGD. docs/privacy.md has the guarantee.

The protocol is given only a `PrivateLearner`. That reads its people's data only to feed
`disclosure.mechanism`, after the budget has noted the charge. All else is computed from the noisy
result.
"""
