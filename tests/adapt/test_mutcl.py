import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastser.adapt import MUTCL
from fastser.diagnostics.domains import synthetic_domains
from fastser.errors import BackendError, InputError
from fastser.ops.backends import use_backend
from fastser.ops.mutcl import scatters
from fastser.reference import mutcl as reference

X, _, DOMAIN = synthetic_domains([20, 31, 24], 12)


def test_sources_come_in_rising_order_and_every_negative_number_is_the_target():
    renamed = np.select([DOMAIN == 0, DOMAIN == 1], [9, 4], -1 - np.arange(len(X)) % 2)
    plain, model = (MUTCL(3).fit(X, sample_domain=domain) for domain in (DOMAIN, renamed))
    assert model.sources_.tolist() == [4, 9]
    assert model.projections_.shape == model.reconstructions_.shape == (3, 12, 3)
    np.testing.assert_allclose(model.source_weights_, plain.source_weights_[::-1])
    for position, number in enumerate([4, 9, -2]):
        expected = X[:2] @ model.projections_[position]
        np.testing.assert_allclose(model.transform(X[:2], [number] * 2), expected, atol=1e-5)


def test_it_says_whether_it_converged():
    assert MUTCL(3).fit(X, sample_domain=DOMAIN).converged_
    with pytest.warns(ConvergenceWarning, match="after 2 iterations.*Raise max_iter"):
        model = MUTCL(3, max_iter=2).fit(X, sample_domain=DOMAIN)
    assert not model.converged_
    assert len(model.objective_history_) == 3
    with pytest.warns(ConvergenceWarning, match="Raise tol"):
        MUTCL(3, beta=1, lam=1, tol=0).fit(X, sample_domain=DOMAIN)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_reference_back_end_runs_the_sweeps():
    with use_backend("reference"):
        model = MUTCL(3, max_iter=5, tol=0).fit(X, sample_domain=DOMAIN)
    S = reference.scatters(torch.tensor(X).double().split([20, 31, 24]))
    assert model.objective_history_.tolist() == reference.mutcl(S, 3, 0.01, 0.01, 1, 5)[-1]


def test_a_grid_equals_separate_fits_and_decomposes_once(monkeypatch):
    calls, eigh = [], scatters._eigh
    monkeypatch.setattr(scatters, "_eigh", lambda matrix: calls.append(1) or eigh(matrix))
    grid = {"n_components": [2, 5], "beta": [0.01, 1], "normalize": [True, False]}
    models = list(MUTCL(lam=0.1).fit_grid(X, grid, sample_domain=DOMAIN))
    assert (len(models), len(calls)) == (8, 2)
    for model in models:
        alone = clone(model).fit(X, sample_domain=DOMAIN)
        np.testing.assert_array_equal(model.projections_, alone.projections_)


def test_the_input_is_left_as_it_was():
    rows = X.astype(np.float64)
    MUTCL(3).fit(rows, sample_domain=DOMAIN)
    np.testing.assert_array_equal(rows, X)


def test_a_domain_of_zeros_is_named():
    with pytest.raises(InputError, match="all zeros in source 1"):
        MUTCL(3).fit(X * (DOMAIN != 1)[:, None], sample_domain=DOMAIN)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.filterwarnings("ignore:fastser runs plain PyTorch")
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_missing_gpu_is_an_error(backend):
    with use_backend(backend), pytest.raises(BackendError, match="no CUDA device"):
        MUTCL(3, device="cuda").fit(X, sample_domain=DOMAIN)
