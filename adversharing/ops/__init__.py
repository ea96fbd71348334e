"""The fused ops, one per file, each beside the plain PyTorch that specifies it."""
