"""Multi-source unsupervised transfer components learning (Jiang et al., ICASSP 2024)."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid

from fastser.adapt.base import DomainTransformer, check_count, check_number
from fastser.errors import InputError
from fastser.ops.arrays import (
    Array,
    asarray_like,
    current_device,
    is_cupy,
    is_tensor,
    namespace,
    take_rows,
)
from fastser.ops.mutcl import Penalties, Solver

Grid = Mapping[str, Sequence[Any]]


class MUTCL(ClassNamePrefixFeaturesOutMixin, DomainTransformer):
    """A PCA-like projection for each domain, with every source's tied to the target's.

    It neither centres nor scales: put a `DomainScaler` in front. docs/mutcl.md has the objective.

    Args:
        n_components: k, the width of the output.
        beta: ties each source's projection to the target's.
        lam: ties each source's reconstruction to the target's.
        gamma: evens out the sources' weights; at 0 the best reconstructed source takes all.
        max_iter: the most iterations; the fit warns if they do not reach `tol`.
        tol: the fit stops once `projected_gradient_` is this small.
        normalize: divide each domain's error by its squared norm, so that the penalties mean the
            same at any corpus size and scale. False gives the paper's literal objective.
        device: "cpu", "cuda" or "cuda:<number>"; by default, where X is.

    Attributes, all on the host:
        sources_: (sources,), their numbers in rising order.
        projections_, reconstructions_: (sources + 1, features, k), the target last.
        source_weights_: (sources,), summing to 1.
        objective_history_: (n_iter_ + 1,), from the start on. It never rises.
        projected_gradient_: the gradient's relative norm along the constraints.
        converged_: whether that is at most `tol`.
    """

    def __init__(
        self,
        n_components: int = 150,
        beta: float = 0.01,
        lam: float = 0.01,
        gamma: float = 1.0,
        max_iter: int = 500,
        tol: float = 3e-3,
        normalize: bool = True,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.beta = beta
        self.lam = lam
        self.gamma = gamma
        self.max_iter = max_iter
        self.tol = tol
        self.normalize = normalize
        self.device = device

    def fit(self, X: Array, y: Any = None, sample_domain: Array | None = None) -> Self:
        """Learn the factors from X (rows, features). `y` is ignored."""
        return self._solve(self._prepare(X, sample_domain))

    def fit_grid(
        self, X: Array, grid: Grid | Sequence[Grid], sample_domain: Array | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each combination in `grid`, such as {"beta": [0.01, 0.1]}.

        A list of grids is tried in turn. Each clone equals a separate `fit`, but the scatters and
        their eigenvectors are computed once.
        """
        solvers: dict[tuple[bool, str | None], Solver] = {}
        for settings in ParameterGrid(grid):
            model = clone(self).set_params(**settings)
            solver = model._prepare(X, sample_domain)
            yield model._solve(solvers.setdefault((model.normalize, model.device), solver))

    def _prepare(self, X: Array, sample_domain: Array | None) -> Solver:
        device = self._choose_device(X)
        X, domains = self._start_fit(X, sample_domain)
        self._require_both_sides(domains)
        check_count("n_components", self.n_components, X.shape[1])
        check_count("max_iter", self.max_iter)
        for name in ("beta", "lam", "gamma", "tol"):
            check_number(name, getattr(self, name))
        xp = namespace(X)
        for v, rows in enumerate(domains):
            with current_device(X):  # One row nearly always settles it.
                filled = any(xp.any(take_rows(X, some) != 0) for some in (rows[:1], rows))
            if not filled:
                raise InputError(f"X is all zeros in {self._describe(v)}: it has no components")
        return Solver(X, domains, self.normalize, device)

    def _choose_device(self, X: Array) -> str:
        if self.device is None:
            if is_cupy(X):
                return f"cuda:{X.device.id}"
            return str(X.device) if is_tensor(X) and X.is_cuda else "cpu"
        if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", str(self.device)):
            raise InputError(
                f'device must be "cpu", "cuda" or "cuda:<number>", not {self.device!r}'
            )
        return "cpu" if str(self.device) == "mps" else str(self.device)  # It has no float64.

    def _solve(self, solver: Solver) -> Self:
        penalties = Penalties(float(self.beta), float(self.lam), float(self.gamma))
        solution = solver.solve(self.n_components, penalties, self.max_iter, self.tol)
        self.projections_ = solution.projections
        self.reconstructions_ = solution.reconstructions
        self.source_weights_ = solution.source_weights
        self.objective_history_ = solution.objective_history
        self.projected_gradient_ = solution.projected_gradient
        self.n_iter_ = len(solution.objective_history) - 1
        self.converged_ = solution.projected_gradient <= self.tol
        if not self.converged_:
            advice = "max_iter" if self.n_iter_ == self.max_iter else "tol: rounding hides any gain"
            warnings.warn(
                f"MUTCL stopped after {self.n_iter_} iterations with a projected gradient of "
                f"{self.projected_gradient_:.2g}, above tol={self.tol:g}. Raise {advice}.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _map(self, rows: Array, domain: int) -> Array:
        return rows @ asarray_like(self.projections_[domain], rows)

    @property
    def _n_features_out(self) -> int:
        return self.projections_.shape[-1]
