"""The MUTCL solver: preconditioned L-BFGS on the factors, written once for NumPy and CuPy.

m sources, d features, k components. The factors F are one (m + 1, 2, k, d) array: the sources and
then the target; the projection P and then the reconstruction Q; components as rows, so that a
domain's scatter meets both of its factors in one matrix product.
"""

from fastser.ops.mutcl.objective import Penalties
from fastser.ops.mutcl.solver import Solution, Solver

__all__ = ["Penalties", "Solution", "Solver"]
