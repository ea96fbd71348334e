"""Reads users' files, and turns text into tensors."""
