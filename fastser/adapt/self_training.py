"""A ridge classifier that also learns from its own labels for an unlabelled target.

Everything is solved on Gram matrices. The sources are eliminated once, which leaves a score for
each target row and a residual kernel between target rows; a round then costs one small inverse.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from fastser.adapt.base import ScoringClassifier, check_domains, check_number
from fastser.errors import InputError

MAX_TARGET_ROWS = 3000  # A round's cost is cubic in them.

_SPEAKER_WEIGHT = 2.0  # A speaker's mean counts as twice that speaker's clips.
# Speakers explained up to 37% of the scores' variance where each acted every emotion, and 61 to 86%
# where each was left with one. There, evening out the speakers would erase the emotions.
_MAX_SPEAKER_SHARE = 0.4
# On a new corpus a class scores about this much above the others, and this gain gives log odds.
_SEPARATION, _GAIN = 0.4, 7.0
_MOST_WEIGHT = 3.0  # Of a clip in a rare class, whose few labels are the least sure.


class _Problem(NamedTuple):
    """What every setting shares. Rows are scaled to a mean squared norm of 1."""

    sources: np.ndarray  # (sources, features), times the root of their weight
    codes: np.ndarray  # (sources, classes), the centred one-hot labels, likewise
    targets: np.ndarray  # (clips + speakers, features): the target's rows, then speakers' means
    members: np.ndarray  # (speakers, clips), whether a speaker spoke a clip
    gram: np.ndarray  # of sources and targets, stacked
    scale: float
    classes: np.ndarray


class SelfTraining(ScoringClassifier, BaseEstimator):
    """A class-balanced linear classifier, refitted with pseudo-labels on the target.

    It neither centres nor scales: put a `DomainScaler` in front. docs/features.md has the steps.

    Args:
        alpha: The ridge penalty, relative to a row's mean squared norm.
        rounds: How often the target is labelled anew.
        target_weight: What a target row counts for, beside a source's.
        soften: How far, from 0 to 1, the last fit moves each target row's label towards its
            left-out scores. At 0, those rows score as surely as if their labels were known.
        mix: (classes,), each class's share of the target, in the order of `classes_`; by default
            even. It places the classes' centre. The scores still treat them as equally frequent.
        full_size: With fewer target rows than this, `rounds` and `target_weight` shrink in
            proportion, down to one round. Among few rows, wrong labels spread with each round.

    Attributes:
        classes_: (classes,), the sources' labels in rising order.
        coef_, intercept_: (classes, features) and (classes,), for target rows.
        speakers_evened_: Whether the target's speakers were drawn towards equal mean scores.
    """

    __metadata_request__fit: ClassVar = {"sample_domain": True, "speakers": True}

    def __init__(
        self,
        alpha: float = 1.0,
        rounds: int = 3,
        target_weight: float = 1.0,
        soften: float = 0.0,
        mix: Any = None,
        full_size: int = 0,
    ) -> None:
        self.alpha = alpha
        self.rounds = rounds
        self.target_weight = target_weight
        self.soften = soften
        self.mix = mix
        self.full_size = full_size

    def fit(self, X: Any, y: Any, sample_domain: Any = None, speakers: Any = None) -> Self:
        """Learn from X (rows, features).

        Args:
            y: (rows,) labels, -1 for a target row. Those of other target rows are never read.
            sample_domain: (rows,) or one number, negative for the target. By default 0.
            speakers: (rows,) names, missing where unknown. Only those of target rows are read.
        """
        return self._solve(self._prepare(X, y, sample_domain, speakers))

    def fit_grid(
        self,
        X: Any,
        y: Any,
        grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
        sample_domain: Any = None,
        speakers: Any = None,
    ) -> Iterator[Self]:
        """Yield a fitted clone for each combination in `grid`, all from one Gram matrix."""
        problem = clone(self)._prepare(X, y, sample_domain, speakers)
        for settings in ParameterGrid(grid):
            model = clone(self).set_params(**settings)
            validate_data(model, X, skip_check_array=True)
            yield model._solve(problem)

    def _class_scores(self, X: Any) -> np.ndarray:
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_

    def _prepare(self, X: Any, y: Any, sample_domain: Any, speakers: Any) -> _Problem:
        X = validate_data(self, X, dtype=[np.float64, np.float32])
        if y is None:
            raise InputError("SelfTraining requires y to be passed, but the target y is None")
        y = column_or_1d(np.asarray(y, object), warn=True)
        speakers = np.full(len(X), None) if speakers is None else np.asarray(speakers, object)
        domain = np.zeros(len(X)) if sample_domain is None else sample_domain
        is_source = check_domains(domain, len(X)) >= 0
        for name, values in {"y": y, "speakers": speakers}.items():
            if values.shape != (len(X),):
                raise InputError(f"{name} has shape {values.shape}, but X has {len(X)} rows")
        unlabelled = pd.Series(y).isin([-1]).to_numpy()
        if len(set(y[is_source & ~unlabelled])) > 1:  # Beside one other label, -1 is a class.
            is_source &= ~unlabelled
        labels = np.array(y[is_source].tolist())
        check_classification_targets(labels)
        classes, labels = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"the sources hold {len(classes)} class, and two are needed")

        sources = X[is_source]
        scale = float(np.einsum("ij,ij->", sources, sources, dtype=float) / len(sources)) ** 0.5
        scale = scale or 1.0
        roots = np.sqrt(_balancing_weights(labels))[:, None]
        sources *= (roots / scale).astype(X.dtype)
        sources, codes = _compress(sources, roots * _encode(labels, len(classes)))

        chosen = np.flatnonzero(~is_source)
        if len(chosen) > MAX_TARGET_ROWS:
            chosen = np.random.default_rng(0).choice(chosen, MAX_TARGET_ROWS, replace=False)
        members = _memberships(speakers[chosen])
        clips = X[chosen] / scale
        means = (members / members.sum(axis=1, keepdims=True)).astype(X.dtype) @ clips
        rows = np.vstack([sources, clips, means])
        sources, targets = np.split(rows, [len(sources)])
        return _Problem(sources, codes, targets, members, rows @ rows.T, scale, classes)

    def _solve(self, problem: _Problem) -> Self:
        check_number("alpha", self.alpha, minimum=1e-3)
        check_number("soften", self.soften, maximum=1)
        check_number("target_weight", self.target_weight, minimum=1e-3)
        check_number("full_size", self.full_size)
        if not isinstance(self.rounds, int | np.integer) or self.rounds < 0:
            raise InputError(f"rounds must be a whole number from 0 up, not {self.rounds!r}")
        gram, known, classes = problem.gram, len(problem.sources), len(problem.classes)
        penalised = gram[:known, :known] + self.alpha * np.eye(known, dtype=gram.dtype)
        factor = linalg.cholesky(penalised, lower=True, overwrite_a=True, check_finite=False)
        sides = np.hstack([problem.codes, gram[:known, known:]], dtype=gram.dtype)
        sides = linalg.solve_triangular(factor, sides, lower=True, check_finite=False)
        codes, cross = sides[:, :classes], sides[:, classes:]

        scores, kernel = cross.T @ codes, gram[known:, known:] - cross.T @ cross
        clips = problem.members.shape[1]
        self.speakers_evened_ = _speaker_share(scores[:clips], problem.members) < _MAX_SPEAKER_SHARE
        counts = problem.members.sum(axis=1)
        used = clips + len(counts) * self.speakers_evened_
        duals = np.zeros_like(scores)
        duals[:used], centre = self._label_target(
            scores[:used], kernel[:used, :used], clips, counts
        )

        source_duals = linalg.solve_triangular(factor, codes - cross @ duals, lower=True, trans="T")
        weights = source_duals.T @ problem.sources + duals.T @ problem.targets
        self.classes_ = problem.classes
        self.coef_ = weights.astype(np.float64) / problem.scale
        self.intercept_ = duals[:clips].sum(axis=0, dtype=np.float64) - centre
        return self

    def _label_target(
        self, scores: np.ndarray, kernel: np.ndarray, clips: int, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The dual weights of the target's clips and of any speakers' means, and the centre."""
        full = max(clips, self.full_size)
        rounds = min(self.rounds, max(int(self.rounds * clips / full), 1)) if clips else 0
        weight = self.target_weight * (clips / full if clips else 1)
        classes, penalty = scores.shape[1], self.alpha / weight
        shares = self._uneven_shares(classes) if clips else None
        if shares is not None:  # The more one class dominates, the more its labels confirm it.
            penalty *= (1 - 1 / classes) / (1 - shares.max() + 1e-6)
        wanted, duals = np.zeros_like(scores), np.zeros_like(scores)
        slack = np.zeros(len(scores), kernel.dtype)
        current = scores[:clips]
        if len(scores) > clips:
            # A speaker's mean wants the score of the whole target's.
            wanted[clips:] = 0 if shares is None else _SEPARATION * (shares - 1 / classes)
            slack[clips:] = penalty / (_SPEAKER_WEIGHT * counts)
            system = kernel[clips:, clips:] + np.diag(slack[clips:])
            duals[clips:] = np.linalg.solve(system, (wanted - scores)[clips:])
            current = current + kernel[:clips] @ duals

        kernel[:clips, :clips] += 1  # The clips get a free intercept.
        for _ in range(rounds):
            if shares is None:
                labels = current.argmax(axis=1)
                weights = _balancing_weights(labels)
            else:
                labels = _log_odds(current - _centre(current, shares), shares).argmax(axis=1)
                weights = np.minimum(_balancing_weights(labels), _MOST_WEIGHT)
            wanted[:clips], slack[:clips] = _encode(labels, classes), penalty / weights
            inverse = linalg.inv(kernel + np.diag(slack), overwrite_a=True, check_finite=False)
            duals = inverse @ (wanted - scores)
            # Each clip's score with that clip left out, so that no label can confirm itself.
            current = (wanted - duals / inverse.diagonal()[:, None])[:clips]
        if self.soften and rounds:
            wanted[:clips] += self.soften * (current - wanted[:clips])
            duals = inverse @ (wanted - scores)
        return duals, np.zeros(classes) if shares is None else _centre(current, shares)

    def _uneven_shares(self, classes: int) -> np.ndarray | None:
        shares = np.ones(classes) if self.mix is None else np.asarray(self.mix, float)
        if shares.shape != (classes,) or not (np.isfinite(shares) & (shares > 0)).all():
            raise InputError(f"mix must hold a positive share for each of the {classes} classes")
        return shares / shares.sum() if np.ptp(shares) > 1e-9 else None


def _log_odds(centred: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return _GAIN * centred + np.log(shares)


def _centre(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The point midway between the classes of (clips, classes) scores, by EM with fixed shares."""
    mean, found = scores.mean(axis=0), shares
    for _ in range(30):
        centre = mean - _SEPARATION * (found - 1 / len(shares))
        found = softmax(_log_odds(scores - centre, shares), axis=1).mean(axis=0)
    return centre


def _encode(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.eye(classes)[labels] - 1 / classes


def _balancing_weights(labels: np.ndarray) -> np.ndarray:
    """(rows,) weights with mean 1 and the same sum in each class that occurs."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.mean()


def _compress(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace many rows by one per feature with the same least-squares problem."""
    if len(rows) <= 2 * rows.shape[1]:
        return rows, codes
    codes_t, triangle = linalg.qr_multiply(rows, codes.T.astype(rows.dtype), overwrite_a=True)
    return triangle, codes_t.T


def _memberships(speakers: np.ndarray) -> np.ndarray:
    """(speakers, clips) booleans, for the known speakers who have several clips."""
    numbers, names = pd.factorize(speakers)
    members = numbers == np.arange(len(names))[:, None]
    return members[members.sum(axis=1) > 1]


def _speaker_share(scores: np.ndarray, members: np.ndarray) -> float:
    """The share of the variance of (clips, classes) scores that lies between speakers."""
    if len(members) < 2:
        return 1.0
    groups = [scores[member] for member in members]
    pooled = np.concatenate(groups)
    within = sum(len(group) * group.var(axis=0).sum() for group in groups)
    total = pooled.var(axis=0, ddof=1).sum()
    return float(1 - within / (len(pooled) - len(groups)) / total) if total else 1.0
