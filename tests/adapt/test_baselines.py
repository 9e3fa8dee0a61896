"""The baselines against their dense definitions."""

import numpy as np
import pytest
import scipy.linalg
import sklearn.decomposition
from sklearn.covariance import LedoitWolf, ShrunkCovariance

from fastser.adapt import BDA, CORAL, JDA, PCA, TCA
from fastser.diagnostics.domains import synthetic_domains
from fastser.errors import InputError
from fastser.reference.transfer_components import transfer_components


@pytest.fixture(params=[12, 130, 260], ids=["tall", "tall with a long tail", "wide"])
def table(request):
    X, y, domain = synthetic_domains([60, 81, 65], request.param)
    return X.astype(np.float64) + 0.2 * domain[:, None], y, domain


def assert_equal_up_to_signs(found, expected):
    np.testing.assert_allclose(found * np.sign((found * expected).sum(0)), expected, atol=1e-8)


def test_pca(table):
    X, _, domain = table
    expected = sklearn.decomposition.PCA(5, svd_solver="full").fit_transform(X)
    assert_equal_up_to_signs(PCA(5).fit_transform(X, sample_domain=domain), expected)


@pytest.mark.parametrize("shrinkage", [None, 0.3])
def test_coral(table, shrinkage):
    X, _, domain = table
    found = CORAL(shrinkage).fit_transform(X, sample_domain=domain)
    estimate = LedoitWolf() if shrinkage is None else ShrunkCovariance(shrinkage=shrinkage)
    roots = {v: scipy.linalg.sqrtm(estimate.fit(X[domain == v]).covariance_) for v in (0, 1, -1)}
    for source in 0, 1:
        white = (X[domain == source] - X[domain == source].mean(0)) @ np.linalg.inv(roots[source])
        expected = white @ roots[-1] + X[domain < 0].mean(0)
        np.testing.assert_allclose(found[domain == source], expected, atol=1e-8)
    np.testing.assert_array_equal(found[domain < 0], X[domain < 0])


def test_coral_stays_finite_without_shrinkage(table):
    X, _, domain = table
    assert np.abs(CORAL(0).fit_transform(X.astype(np.float32), sample_domain=domain)).max() < 100


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (TCA(5, lam=0.01), {"lam": 0.01}),
        (JDA(5, lam=0.01), {"lam": 0.01, "rounds": 10}),
        (JDA(5, max_iter=2), {"rounds": 2}),
        (BDA(5, lam=0.01, mu=0.9), {"lam": 0.01, "rounds": 10, "mu": 0.9}),
        (BDA(5, lam=0.01, mu=1), {"lam": 0.01, "rounds": 10, "mu": 1}),
    ],
    ids=str,
)
def test_transfer_components(table, model, settings):
    X, y, domain = table
    expected = transfer_components(X, y, domain < 0, 5, **settings)
    assert_equal_up_to_signs(model.fit_transform(X, y, domain), expected)


@pytest.mark.parametrize("method", [JDA, BDA])
def test_a_class_that_is_never_guessed_is_skipped(table, method):
    """Three target rows cannot take all four classes."""
    X, y, domain = (array[: (table[2] >= 0).sum() + 3] for array in table)
    names = np.array(["anger", "happiness", "neutral", "sadness"], object)[y]
    found = method(5).fit_transform(X, np.where(domain < 0, None, names), domain)
    assert np.isfinite(found).all()
    assert_equal_up_to_signs(found, transfer_components(X, names, domain < 0, 5, rounds=10))


def test_the_targets_labels_are_never_read(table):
    X, y, domain = table
    known, hidden = (JDA(5).fit(X, labels, domain) for labels in (y, np.where(domain < 0, -1, y)))
    np.testing.assert_array_equal(known.components_, hidden.components_)


def test_a_source_row_needs_a_label(table):
    X, y, domain = table
    with pytest.raises(InputError, match="no label in row 4"):
        JDA(5).fit(X, np.where(np.arange(len(y)) == 4, None, y), domain)


@pytest.mark.parametrize("method", [PCA, TCA])
def test_more_components_than_the_rows_span_are_refused(method):
    with pytest.raises(InputError, match="vary in only 3 direction"):
        method(4).fit(np.eye(4, 9), sample_domain=[0, 0, -1, -1])
