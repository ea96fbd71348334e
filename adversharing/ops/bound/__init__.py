"""Keeps an adversary's gradient within a multiple of the task's, in any training loop."""
