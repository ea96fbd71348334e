"""Times our code and plain PyTorch in turn, after checking that they agree."""
