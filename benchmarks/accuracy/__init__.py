"""Experiments on public data. Each run is scored on `test` once, and is skipped if on record."""
