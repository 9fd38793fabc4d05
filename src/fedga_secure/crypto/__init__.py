"""Encrypting, mixing and decrypting models: CKKS, Paillier and their plaintext twin.

A site holds the secret key (`secret_key.py`), and the server its public half (`server_key.py`).
A model's values are laid out in genes (`packing.py`), given check values (`checks.py`), encrypted
(`genes.py`) by one of the schemes (`engine.py`), and written out (`wire.py`).
"""
