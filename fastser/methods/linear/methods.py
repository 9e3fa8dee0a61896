"""The methods on utterance features: an SVM, alone or after a projection, and self-training.

Each imports its estimators only to learn, since predicting needs none of them.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

import numpy as np

from fastser.methods.linear.base import FeatureMethod, Linear
from fastser.methods.linear.scaling import Domains
from fastser.methods.method import MethodSettings, Range

_ROUNDING = 1e-9  # A share of the leading variance that float32 features can hold by rounding.


@dataclass(frozen=True)
class SvmSettings(MethodSettings):
    features: str = "is10"
    # For rows with a mean squared norm of 1, so that it suits any width.
    C: Annotated[float, Range(1e-6, 1e6)] = 1.0


@dataclass(frozen=True)
class PcaSettings(SvmSettings):
    n_components: Annotated[int, Range(1)] = 100  # Or as many as the rows have, if that is fewer.


@dataclass(frozen=True)
class TcaSettings(PcaSettings):
    n_components: Annotated[int, Range(1)] = 30
    lam: Annotated[float, Range(1e-9, 1e12)] = 1.0


@dataclass(frozen=True)
class BdaSettings(TcaSettings):
    mu: Annotated[float, Range(0, 1)] = 0.5


@dataclass(frozen=True)
class MutclSettings(SvmSettings):
    n_components: Annotated[int, Range(1)] = 150  # Or the number of features, if that is lower.
    beta: Annotated[float, Range(0, 1e12)] = 0.01
    lam: Annotated[float, Range(0, 1e12)] = 0.01
    gamma: Annotated[float, Range(0, 1e12)] = 1.0


@dataclass(frozen=True)
class MdsaSettings(PcaSettings):
    n_components: Annotated[int, Range(1)] = 250
    beta: Annotated[float, Range(1e-6, 1e12)] = 8000.0
    gamma: Annotated[float, Range(0, 1e12)] = 1.5
    g: Annotated[float, Range(0, 1e12)] = 0.1
    mu: Annotated[float, Range(0, 1e12)] = 1e-5
    max_iter: Annotated[int, Range(1, 1000)] = 20


@dataclass(frozen=True)
class SelfTrainingSettings(MethodSettings):
    features: str = "is10"
    alpha: Annotated[float, Range(1e-3, 1e6)] = 3.0
    rounds: Annotated[int, Range(0, 100)] = 6
    target_weight: Annotated[float, Range(1e-3, 1e3)] = 5.0
    soften: Annotated[float, Range(0, 1)] = 0.6
    full_size: Annotated[int, Range(0)] = 150


class SvmMethod(FeatureMethod):
    """A linear SVM, with no adaptation beyond the scaler for each domain."""

    Settings = SvmSettings

    def learn(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Linear]:
        is_source = domains.domain >= 0
        rows, labels = domains.rows[is_source], domains.labels[is_source]
        return (fit_svm(rows, labels, settings.C) for settings in candidates)


class ProjectionMethod(FeatureMethod):
    """A transformer of `fastser.adapt`, then a linear SVM: the MUTCL poster's pipeline.

    Without a target, the pooled sources stand in for one.
    """

    transformer: Any  # The latest fit's. It is not saved.

    def learn(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Linear]:
        is_source = domains.domain >= 0
        rows, domain, labels = (column[is_source] for column in domains[:3])
        fits = self.fit_transformers(with_a_target(domains), candidates)
        for settings, self.transformer in zip(candidates, fits, strict=True):
            projected = self.transformer.transform(rows, domain)
            yield self.compose(fit_svm(projected, labels, settings.C))

    def fit_transformers(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Any]:
        """By default, the estimator that the method is named after."""
        from fastser import adapt

        for settings in candidates:
            arguments = estimator_arguments(settings)
            if wanted := arguments.get("n_components"):
                arguments["n_components"] = _directions(domains.rows, wanted)
            transformer = getattr(adapt, self.name.upper())(**arguments)
            yield transformer.fit(domains.rows, domains.labels, domains.domain)

    @abstractmethod
    def compose(self, svm: Linear) -> Linear:
        """The transformer's map of the target, followed by `svm`."""


class PcaMethod(ProjectionMethod):
    Settings = PcaSettings

    def compose(self, svm: Linear) -> Linear:
        weights = self.transformer.components_.T @ svm.weights
        return Linear(weights, svm.bias - self.transformer.mean_ @ weights)


class CoralMethod(ProjectionMethod):
    Settings = SvmSettings

    def compose(self, svm: Linear) -> Linear:
        return svm  # CORAL moves only the sources.


class TcaMethod(ProjectionMethod):
    """JDA too, which has the same settings."""

    Settings = TcaSettings

    def compose(self, svm: Linear) -> Linear:
        components = self.transformer.components_
        return Linear(components.T, np.zeros(len(components)), head=svm)


class BdaMethod(TcaMethod):
    Settings = BdaSettings


class MdsaMethod(ProjectionMethod):
    Settings = MdsaSettings

    def compose(self, svm: Linear) -> Linear:
        common = self.transformer.projections_[-1]
        return Linear(common, np.zeros(common.shape[1]), head=svm)


class MutclMethod(ProjectionMethod):
    Settings = MutclSettings

    def fit_transformers(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Any]:
        from fastser.adapt import MUTCL

        grid = [
            {name: [value] for name, value in estimator_arguments(settings).items()}
            | {"n_components": [min(settings.n_components, domains.rows.shape[1])]}
            for settings in candidates
        ]
        # Without CuPy a GPU would run the plain reference in place of the fast solver.
        mutcl = MUTCL(device=self.device if find_spec("cupy") else "cpu")
        return mutcl.fit_grid(domains.rows, grid, sample_domain=domains.domain)

    def compose(self, svm: Linear) -> Linear:
        return Linear(self.transformer.projections_[-1] @ svm.weights, svm.bias)


class SelfTrainingMethod(FeatureMethod):
    """A ridge classifier with class-balanced pseudo-labels on the target."""

    Settings = SelfTrainingSettings
    default_grid: ClassVar = {"alpha": (3.0, 1.0, 10.0)}
    named_gain = 1.25

    def learn(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Linear]:
        from fastser.adapt import SelfTraining

        grid = [
            {name: [value] for name, value in estimator_arguments(each).items()}
            for each in candidates
        ]
        rows, domain, labels, speakers = domains
        for model in SelfTraining(mix=self.mix).fit_grid(rows, labels, grid, domain, speakers):
            yield Linear(model.coef_.T, model.intercept_)


def with_a_target(domains: Domains) -> Domains:
    """The same domains; or, if they have no target, with the pooled sources standing in for one."""
    if (domains.domain < 0).any():
        return domains
    absent = np.full_like(domains.domain, -1)
    stand_in = domains._replace(domain=absent, labels=absent)
    return Domains(*map(np.concatenate, zip(domains, stand_in, strict=True)))


def estimator_arguments(settings: MethodSettings) -> dict[str, Any]:
    ours = ("features", "C", "whole_clips")
    return {name: each for name, each in asdict(settings).items() if name not in ours}


def _directions(rows: np.ndarray, most: int) -> int:
    """Few clips or constant features vary in few directions. A sample shows that cheaply."""
    from fastser.adapt.pca import principal_axes

    sample = rows[:: max(len(rows) // (2 * most), 1)].astype(np.float64)
    variances, _ = principal_axes(sample - sample.mean(axis=0), at_least=1)
    return min(most, int((variances > _ROUNDING * variances[0]).sum()))


def fit_svm(rows: np.ndarray, labels: np.ndarray, penalty: float) -> Linear:
    from sklearn.svm import LinearSVC

    scale = float(np.linalg.norm(rows)) / math.sqrt(len(rows)) or 1.0
    svm = LinearSVC(C=penalty, class_weight="balanced", dual=True, tol=1e-2, random_state=0)
    svm.fit(rows / scale, labels)
    sides = np.array([-0.5, 0.5]) if len(svm.classes_) == 2 else 1.0
    return Linear(svm.coef_.T * sides / scale, svm.intercept_ * sides)
