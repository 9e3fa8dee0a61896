"""Numba, Triton and CUDA C kernels, imported as `fastser.kernels`."""

# Python started in the checkout also finds this folder as `kernels`, which is the name of a
# package that transformers needs. Hand over to that one.
if __name__ == "kernels":
    import sys
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec
    from pathlib import Path

    checkout = Path(__file__).resolve().parents[1]
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != checkout]
    if (spec := PathFinder.find_spec(__name__, elsewhere)) and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])
