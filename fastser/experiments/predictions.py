"""`predictions.csv`: what every fit made of each of its test clips."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fastser.errors import InputError
from fastser.experiments.cells import Outcome
from fastser.experiments.results import Result
from fastser.methods.prediction import NO_SPEECH
from fastser.text import without_apostrophe

PREDICTIONS = "predictions.csv"

_OF_THE_FIT = ["method", "features", "task", "sources", "target", "seed", "fold", "system", "part"]
_PROBABILITY = "p_"


def list_predictions(
    test: pd.DataFrame, outcome: Outcome, result: Result, classes: Sequence[str]
) -> pd.DataFrame:
    """A row for each of a fit's `test` clips that is of the result's target."""
    names, probabilities = np.array(classes, object), np.array(outcome.probabilities, float)
    table = test[["path", "speaker", "gender"]].assign(
        **{name: getattr(result, name) for name in _OF_THE_FIT},
        truth=names[test["label"]],
        prediction=np.append(names, NO_SPEECH)[outcome.predicted],
        **dict(zip(_PROBABILITY + names, probabilities.T, strict=True)),
    )
    return table[test["corpus"] == result.target]


def load_predictions(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a finished run's truth, prediction and probabilities, a row per fit and test clip."""
    file = Path(folder) / PREDICTIONS
    try:
        text = io.StringIO(file.read_text("utf-8-sig"))
        table = pd.read_csv(text, dtype=object, keep_default_na=False, na_values="")
        table = table.map(without_apostrophe, na_action="ignore")
        probabilities = [name for name in table if name.startswith(_PROBABILITY)]
        return table.astype({"seed": int, "fold": "Int64"} | dict.fromkeys(probabilities, float))
    except FileNotFoundError:
        raise InputError(f"{file}: is missing. Run the command again, to its end") from None
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file}: not the predictions of a fastser run ({error})") from None
