"""Identities, the roster, run keys and TLS certificates."""
