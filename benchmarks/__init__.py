"""Measurements of speed and accuracy. `results/` holds what the manual's tables are made from."""
