"""Print the table in docs/is10.md: python -m benchmarks.is10_agreement CORPUS..."""

import sys

import pandas as pd

from fastser.data.corpus import load_corpora
from fastser.features import extract

GROUPS = {
    "Loudness": "pcm_loudness",
    "MFCC": "mfcc",
    "Log mel bands": "logMelFreqBand",
    "Line spectral frequencies": "lspFreq",
    "Pitch and voicing, all": "F0fin|voicing|jitter|shimmer",
    "- F0, onsets and duration": "F0final",
    "- F0 envelope": "F0finEnv",
    "- Voicing": "voicing",
    "- Local jitter": "jitterLocal",
    "- DDP jitter": "jitterDDP",
    "- Shimmer": "shimmerLocal",
}


def agreement(ours, theirs):
    """Per group, how each column of one table correlates with the other's over the clips."""
    varies = theirs.nunique() > 1
    correlations = ours.loc[:, varies].corrwith(theirs.loc[:, varies]).fillna(0)
    groups = {name: correlations.filter(regex=f"^({start})") for name, start in GROUPS.items()}
    rows = {
        name: (len(group), group.median(), group.quantile(0.1), group.min())
        for name, group in groups.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["columns", "median", "tenth", "lowest"])


if __name__ == "__main__":
    clips = load_corpora(sys.argv[1:])
    table = agreement(extract(clips, "is10"), extract(clips, "opensmile:IS10"))
    print(f"{len(clips)} recordings\n")
    print("| Group | Columns | Median | 10th percentile | Lowest |\n|---|--:|--:|--:|--:|")
    for name, columns, *figures in table.itertuples():
        print(f"| {name} | {columns} |", *(f"{figure:.4f} |" for figure in figures))
