"""GPU kernels in CUDA C, launched through CuPy."""
