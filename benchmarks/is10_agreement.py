"""Print the table in docs/is10.md: python -m benchmarks.is10_agreement CORPUS..."""

import sys

import pandas as pd

from fastser.data.audio import read_audio
from fastser.data.corpus import load_corpora
from fastser.features import extract, get_extractor

EXTRACTORS = ["is10", "opensmile:IS10"]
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


def stability(features, paths):
    """Per group, the median correlation of an extractor with itself on 1% quieter 16-bit audio."""
    extractor = get_extractor(features, "cpu")
    steps = [read_audio(path) * 32768 for path in paths]
    rows = [extractor([(clip * gain).round() / 32768 for clip in steps]) for gain in (1, 0.99)]
    return agreement(*(pd.DataFrame(table, columns=extractor.columns) for table in rows))["median"]


if __name__ == "__main__":
    paths = load_corpora(sys.argv[1:])["path"]
    table = agreement(*(extract(paths, features) for features in EXTRACTORS))
    for features in EXTRACTORS:
        table[features] = stability(features, paths[::10])
    print(f"{len(paths)} recordings\n")
    print("| Group | Columns | Median | 10th percentile | Lowest | Stability | openSMILE's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, columns, *figures in table.itertuples():
        print(f"| {name} | {columns} |", *(f"{figure:.4f} |" for figure in figures))
