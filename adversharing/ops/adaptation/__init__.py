"""Prepares a batch for adaptation: its domains' roles, its weights and its guessed classes."""
