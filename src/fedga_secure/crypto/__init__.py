"""Encrypting, mixing and decrypting models: CKKS, Paillier and their plaintext twin."""
