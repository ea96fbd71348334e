"""The one training loop, and what surrounds it for both models: saving, resuming and reporting."""
