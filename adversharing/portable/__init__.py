"""The way from text to an intent model's inputs, and from its logits to answers.

`intent export` copies this folder beside the model, so nothing here may import torch or the rest of
adversharing.
"""
