"""Choose a method's settings on held-out sources, then fit it. The target has no say."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastser.errors import InputError
from fastser.progress import track
from fastser.recognizer.feature_method import FeatureMethod
from fastser.recognizer.holdout import Fold, holdout_folds, holdout_uar
from fastser.recognizer.method import Method, create_method, method_class
from fastser.training.checkpoint import Checkpoints


def fit_method(
    name: str,
    settings: Mapping[str, Any],
    select: Mapping[str, Sequence[Any]],
    labelled: pd.DataFrame,
    unlabelled: pd.DataFrame | None,
    *,
    seed: int,
    device: str,
    checkpoints: Checkpoints | None = None,
) -> Method:
    """Fit a method with `settings` and the best combination of the values in `select`.

    A method's own default grid covers the settings that neither names. The first of equals wins.
    """
    grid = _grid(name, settings, select)
    candidates = [
        create_method(
            name, {**settings, **dict(zip(grid, values, strict=True))}, seed=seed, device=device
        )
        for values in itertools.product(*grid.values())
    ]
    for candidate in candidates:
        candidate.checkpoints = checkpoints
    method = candidates[0]
    folds = holdout_folds(labelled, seed) if select else []
    if select and not folds:
        raise InputError("too few labelled clips to hold any out and select settings on them")

    if isinstance(method, FeatureMethod):
        method.fit_best([candidate.settings for candidate in candidates], labelled, unlabelled)
    elif len(candidates) > 1:
        from fastser.training.processes import current_processes  # It imports torch.

        scores = [
            _rehearse(candidate, labelled, folds, adapting=unlabelled is not None)
            for candidate in track(candidates, "Selecting settings")
        ]
        method = candidates[current_processes().from_leader(int(np.argmax(scores)))]
        method.fit(labelled, unlabelled)
        method.summary["validation_uar"] = max(scores)
    else:
        method.fit(labelled, unlabelled)
    if grid:
        method.summary["selected"] = {key: getattr(method.settings, key) for key in grid}
    return method


def _grid(
    name: str, settings: Mapping[str, Any], select: Mapping[str, Sequence[Any]]
) -> dict[str, Sequence[Any]]:
    for key, values in select.items():
        if key in settings:
            raise InputError(f"setting {key!r} is both fixed and to be selected: choose one")
        if isinstance(values, str) or np.ndim(np.array(values, object)) == 0 or len(values) == 0:
            raise InputError(f"select[{key!r}] must be a list of values, not {values!r}")
    kind = method_class(name)
    defaults = kind.default_grid if issubclass(kind, FeatureMethod) else {}
    return {key: values for key, values in defaults.items() if key not in settings} | {
        key: values.tolist() if isinstance(values, np.ndarray) else values
        for key, values in select.items()
    }


def _rehearse(
    candidate: Method, labelled: pd.DataFrame, folds: list[Fold], adapting: bool
) -> float:
    scores = []
    for fold in folds:
        train, adapt, test = (labelled.iloc[rows].reset_index(drop=True) for rows in fold)
        trial = type(candidate)(
            candidate.name, candidate.settings, seed=candidate.seed, device=candidate.device
        )
        trial.checkpoints = candidate.checkpoints
        trial.fit(train, adapt.drop(columns="label") if adapting else None)
        scores.append(trial.predict_proba(test["path"].tolist()))
    return holdout_uar(labelled["label"].to_numpy(), folds, scores)
