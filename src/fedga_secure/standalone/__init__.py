"""Encrypt, mix and decrypt for a federated loop of one's own, outside any run.

These are the public `fedga.Key`, `fedga.ServerKey` and `fedga.EncryptedModel`. They extend the
types of `crypto/` with what a run gets from its protocol: checks on the input, a header that says
what a model is made of, and files. Keys and models that earlier releases stored are read through
`migrate/`.
"""
