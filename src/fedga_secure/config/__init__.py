"""The TOML config: the agreed settings, plus data, model, roster and address."""
