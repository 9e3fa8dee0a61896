"""The fast solver against the plain PyTorch definition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastser.diagnostics.domains import synthetic_domains
from fastser.ops.mutcl import Penalties, Solver, scatters
from fastser.ops.mutcl.stiefel import polar
from fastser.reference import mutcl as reference

DEFAULT = Penalties(0.01, 0.01, 1.0)
SETTINGS = {
    "default": DEFAULT,
    "uneven": Penalties(1.0, 0.003, 0.1),
    "stiff": Penalties(1e4, 1e4, 1.0),
    "beta 0": DEFAULT._replace(beta=0.0),
    "lambda 0": DEFAULT._replace(lam=0.0),
    "gamma 0": DEFAULT._replace(gamma=0.0),
    "all 0": Penalties(0.0, 0.0, 0.0),
}
NOT_IN_CUPYS_LINALG = "diagonal", "matrix_norm", "outer", "svdvals", "trace", "vector_norm"


def problem(rows, features, seed=0):
    X, _, _ = synthetic_domains(rows, features, seed)
    return X, np.split(np.arange(len(X)), np.cumsum(rows)[:-1])


def solve(X, domains, k, penalties=DEFAULT, tol=3e-3, normalize=True, device="cpu"):
    return Solver(X, domains, normalize, device).solve(k, penalties, 500, tol)


def dense_scatters(X, domains, normalize=True):
    return reference.scatters([torch.tensor(X[rows]).double() for rows in domains], normalize)


def assert_true_to_definition(solution, S, penalties, accuracy):
    """All that the solution reports is what the reference computes from its factors."""
    P, Q, alpha = map(torch.from_numpy, solution[:3])
    history = solution.objective_history
    assert (np.diff(history) <= 0).all()
    for factor in P, Q:
        assert (factor.mT @ factor - torch.eye(factor.shape[-1])).abs().max() < 1e-12
    assert alpha.min() >= 0
    assert alpha.sum() == pytest.approx(1)
    value = reference.objective(reference.errors(S, P, Q), P, Q, alpha, *penalties).item()
    assert history[-1] == pytest.approx(value, rel=accuracy, abs=accuracy)
    gradient = reference.projected_gradient(S, P, Q, alpha, penalties.beta, penalties.lam)
    assert solution.projected_gradient == pytest.approx(gradient, rel=0.1, abs=1e-7)


def test_reference_objective_is_the_papers_equation():
    X, domains = problem([4, 9, 7], 6)
    P, Q = torch.linalg.qr(torch.randn(2, 3, 6, 2, dtype=torch.float64)).Q
    alpha = torch.tensor([0.3, 0.7], dtype=torch.float64)
    columns = [torch.tensor(X[rows]).double().T for rows in domains]
    lost = [(x - Q[v] @ P[v].T @ x).norm() ** 2 for v, x in enumerate(columns)]
    expected = lost[2] + sum(
        alpha[v] * lost[v] + 2 * P[v].dist(P[2]) ** 2 + 3 * Q[v].dist(Q[2]) ** 2 + 5 * alpha[v] ** 2
        for v in range(2)
    )
    errors = reference.errors(dense_scatters(X, domains, normalize=False), P, Q)
    torch.testing.assert_close(reference.objective(errors, P, Q, alpha, 2, 3, 5), expected)


def test_reference_weights_clip_at_zero():
    weights = reference.source_weights(torch.tensor([0.2, 0.0, 3.0]), gamma=0.5)
    assert weights.tolist() == pytest.approx([0.4, 0.6, 0])


@pytest.mark.parametrize("penalties", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize(
    ("rows", "features", "accuracy"),
    [([30, 50, 9, 40], 41, 1e-9), ([5, 3, 4], 30, 1e-9), ([60, 200, 90], 260, 5e-6)],
    ids=["float64", "fewer rows than components", "float32"],
)
def test_converges_no_higher_than_30_sweeps(rows, features, accuracy, penalties):
    X, domains = problem(rows, features)
    S = dense_scatters(X, domains)
    solution = solve(X, domains, 7, penalties)
    sweeps = np.array(reference.mutcl(S, 7, *penalties, max_iter=30)[-1])
    assert (np.diff(sweeps) < 1e-9).all()
    assert solution.projected_gradient <= 3e-3
    assert solution.objective_history[-1] <= sweeps[-1] * (1 + 1e-4) + 1e-12
    assert_true_to_definition(solution, S, penalties, accuracy)


@given(
    rows=st.lists(st.integers(2, 20), min_size=2, max_size=5),
    features=st.integers(1, 12),
    k=st.integers(1, 12),
    penalties=st.builds(Penalties, *[st.sampled_from([0.0, 0.01, 1.0, 100.0])] * 3),
    normalize=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_small_problem(rows, features, k, penalties, normalize, seed):
    X, domains = problem(rows, features, seed)
    solution = solve(X, domains, min(k, features), penalties, normalize=normalize)
    assert solution.projected_gradient <= 3e-3
    assert_true_to_definition(solution, dense_scatters(X, domains, normalize), penalties, 1e-9)


def test_without_alignment_each_domain_gets_its_own_pca():
    X, domains = problem([30, 40, 50], 10)
    solution = solve(X, domains, 3, Penalties(0.0, 0.0, 1.0), tol=1e-6)
    for Q, S in zip(solution.reconstructions, dense_scatters(X, domains).numpy(), strict=True):
        leading = np.linalg.eigh(S).eigenvectors[:, -3:]
        np.testing.assert_allclose(Q @ Q.T, leading @ leading.T, atol=1e-3)


def test_a_mean_left_in_does_not_end_the_descent_early():
    X, domains = problem([60, 200, 90], 260)
    X = X + 3
    sweeps = reference.mutcl(dense_scatters(X, domains), 20, *DEFAULT, max_iter=30)[-1]
    assert solve(X, domains, 20).objective_history[-1] <= sweeps[-1] * (1 + 1e-4)


def test_the_preconditioner_keeps_iterations_few():
    X, domains = problem([150] * 5, 400)
    assert len(solve(X, domains, 40, Penalties(0.04, 0.04, 1.0)).objective_history) <= 12


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scale_does_not_matter(scale):
    X, domains = problem([60, 200, 90], 260)
    plain, scaled = (solve(X * np.float32(by), domains, 5) for by in (1, scale))
    assert scaled.objective_history[-1] == pytest.approx(plain.objective_history[-1], rel=1e-4)


def test_an_iteration_sees_no_more_rows_than_columns():
    X, domains = problem([3, 500, 5000], 20)
    held = scatters.Scatters(X, domains, True, np.float32)._held
    assert [matrix.shape for matrix in held] == [(3, 20), (20, 20), (20, 20)]


@given(
    rows=st.lists(st.integers(1, 30), min_size=2, max_size=4),
    features=st.integers(1, 9),
    order=st.sampled_from(["adjacent", "shuffled", "strided", "columns"]),
    normalize=st.booleans(),
)
def test_the_scatters_are_the_rows_own_in_the_eigenbasis(rows, features, order, normalize):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((sum(rows), 2 * features))[:, ::2]
    X = X if order == "strided" else X.copy("F" if order == "columns" else "C")
    numbers = rng.permutation(len(X)) if order == "shuffled" else np.arange(len(X))
    domains = np.split(numbers, np.cumsum(rows)[:-1])
    found = scatters.Scatters(X, domains, normalize, np.float64)
    products = found.multiply(np.tile(found.basis.T, (len(rows), 2, 1, 1)))[:, 0] @ found.basis
    expected = [X[own].T @ X[own] / np.square(X[own]).sum() for own in domains]
    np.testing.assert_allclose(products, expected, atol=1e-12)


def test_polar_matches_the_svd_and_refuses_a_singular_matrix():
    matrices = np.random.default_rng(0).standard_normal((3, 4, 30))
    U, _, Vh = np.linalg.svd(matrices, full_matrices=False)
    np.testing.assert_allclose(polar(matrices), U @ Vh, atol=1e-13)
    matrices[1, 0] = matrices[1, 1]
    assert polar(matrices) is None


@pytest.mark.emulated
@pytest.mark.parametrize(("features", "accuracy"), [(30, 1e-9), (260, 5e-6)])
@pytest.mark.parametrize("fewest", [10, 150])
def test_runs_on_a_second_device_of_the_array_api(fewest, features, accuracy, monkeypatch):
    """Arrays there cannot mix with the host's, and only the standard's functions exist."""
    xp = pytest.importorskip("array_api_strict")
    for name in NOT_IN_CUPYS_LINALG:
        monkeypatch.delattr(xp.linalg, name)
    X, domains = problem([fewest, 200, 140], features)
    solution = solve(xp.asarray(X, device=xp.Device("device1")), domains, 5)
    assert_true_to_definition(solution, dense_scatters(X, domains), DEFAULT, accuracy)
    expected = solve(X, domains, 5).objective_history[-1]
    assert solution.objective_history[-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("penalties", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize(("features", "accuracy"), [(30, 1e-9), (260, 5e-6)])
def test_runs_on_cupy(features, accuracy, penalties):
    X, domains = problem([10, 200, 90], features)
    S = dense_scatters(X, domains)
    solution = solve(X, domains, 5, penalties, device="cuda")
    assert_true_to_definition(solution, S, penalties, accuracy)
    sweeps = reference.mutcl(S, 5, *penalties, max_iter=30)[-1]
    assert solution.objective_history[-1] <= sweeps[-1] * (1 + 1e-4)
