import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from fastser.adapt import DomainScaler
from fastser.errors import InputError


@given(st.lists(st.integers(-1, 40), min_size=1, max_size=5, unique=True), st.integers(0, 99))
def test_each_domain_is_standardised_on_its_own(numbers, seed):
    rng = np.random.default_rng(seed)
    domain = rng.permutation(np.repeat(numbers, rng.integers(2, 9, len(numbers))))
    X = rng.standard_normal((len(domain), 3)) * (domain[:, None] + 2) + domain[:, None]
    scaled = DomainScaler().fit_transform(X, sample_domain=domain)
    for number in numbers:
        expected = StandardScaler().fit_transform(X[domain == number])
        np.testing.assert_allclose(scaled[domain == number], expected, atol=1e-9)


def test_without_target_rows_the_target_is_scaled_by_the_pooled_sources():
    X = np.random.default_rng(0).standard_normal((10, 3)) + np.arange(10)[:, None]
    scaler = DomainScaler().fit(X, sample_domain=[0] * 3 + [4] * 7)
    np.testing.assert_allclose(scaler.transform(X), StandardScaler().fit_transform(X))


def test_a_constant_feature_does_not_blow_up():
    X = np.array([[0.1, 0], [0.1, 2000], [0.1, 1000], [0.1, 1000]], np.float32)
    scaler = DomainScaler().fit(X, sample_domain=[0, 0, -1, -1])
    assert (scaler.transform(X[2:]) == 0).all()
    np.testing.assert_allclose(scaler.transform([[1.1, 2000]]), [[1, 2**0.5]], rtol=1e-6)


def test_a_domain_of_one_row_is_refused():
    with pytest.raises(InputError, match="the target has 1 sample"):
        DomainScaler().fit(np.eye(3), sample_domain=[0, 0, -1])
