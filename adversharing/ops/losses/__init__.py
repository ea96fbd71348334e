"""The losses that compare domains, each with a fused kernel and a plain reference."""
