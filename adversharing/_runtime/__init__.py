"""What every op relies on: calling kernels, registering with torch, and checking arguments."""
