"""The domain heads of a run, fixed before it starts from the clips' attributes alone."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

logger = logging.getLogger(__name__)


def encode_domains(clips: pd.DataFrame, attributes: Sequence[str] | None) -> dict[str, np.ndarray]:
    """Number the values of each attribute that varies: (clips,) int64, -1 where it is unknown."""
    codes = {}
    for attribute in attributes or _usual_attributes(clips):
        numbers, values = pd.factorize(clips[attribute], sort=True)
        if len(values) > 1:
            codes[attribute] = numbers.astype(np.int64)
        else:
            reason = f"its only value is {values[0]!r}" if len(values) else "it is not known"
            logger.warning("No domain head for %s: %s", attribute, reason)
    return codes


def _usual_attributes(clips: pd.DataFrame) -> list[str]:
    """The paper's pairs, with the corpus added where language cannot set the clips apart."""
    if clips["language"].notna().all() and clips["language"].nunique() > 1:
        return ["language", "elicitation"]
    return ["gender", "elicitation", "corpus"]
