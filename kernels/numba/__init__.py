"""CPU kernels, and the small toolkit that they are written in."""
