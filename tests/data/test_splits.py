import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastser.data.splits import number_values, split_target, split_validation
from fastser.errors import InputError

seeds = st.integers(0, 2**32 - 1)


def clips(**speakers):
    rows = [
        (f"{corpus}/{speaker}/{clip}", corpus, f"{corpus}/{speaker}", clip % 2)
        for corpus, count in speakers.items()
        for speaker in range(count)
        for clip in range(10)
    ]
    return pd.DataFrame(rows, columns=["path", "corpus", "speaker", "label"])


@given(st.integers(1, 12), seeds)
def test_the_target_splits_seven_to_three_without_its_labels(speakers, seed):
    table = clips(a=speakers).drop(columns="label")
    adaptation, test = split_target(table, seed)
    assert (len(adaptation), len(test)) == (7 * speakers, 3 * speakers)
    assert sorted([*adaptation["path"], *test["path"]]) == sorted(table["path"])
    assert test.equals(split_target(table, seed)[1])


def test_seeds_give_different_splits():
    assert not split_target(clips(a=5), 0)[1].equals(split_target(clips(a=5), 1)[1])


@given(st.integers(2, 12), seeds)
def test_speaker_disjoint_means_it(speakers, seed):
    adaptation, test = split_target(clips(a=speakers), seed, speaker_disjoint=True)
    assert len(adaptation) and len(test)
    assert not set(adaptation["speaker"]) & set(test["speaker"])


def test_speaker_disjoint_refuses_what_it_cannot_promise():
    with pytest.raises(InputError, match="only one speaker"):
        split_target(clips(a=1), 0, speaker_disjoint=True)
    with pytest.raises(InputError, match="needs every clip's speaker"):
        split_target(clips(a=4).replace("a/0", None), 0, speaker_disjoint=True)


@given(seeds)
def test_validation_takes_whole_speakers_and_spares_a_corpus_of_two(seed):
    training, validation = split_validation(clips(a=10, b=3, tess=2), seed)
    assert not set(training["speaker"]) & set(validation["speaker"])
    assert validation.groupby("corpus")["speaker"].nunique().to_dict() == {"a": 2, "b": 1}


def test_validation_falls_back_to_clips_and_training_keeps_every_class():
    one_class_each = clips(a=3).assign(label=lambda table: pd.factorize(table["speaker"])[0])
    for table in [clips(a=3).assign(speaker=None), one_class_each]:
        training, validation = split_validation(table, 0)
        assert (len(training), len(validation)) == (24, 6)
        assert set(training["label"]) == set(table["label"])


def test_paths_with_undecodable_bytes_stay_apart():
    table = clips(a=2).assign(speaker=None)
    odd = table.assign(path=pd.Series([f"{path}\udce9" for path in table["path"]], dtype=object))
    assert list(number_values(odd["path"])) == list(range(len(table)))
    for split in (split_target, split_validation):
        assert list(map(len, split(odd, 0))) == list(map(len, split(table, 0)))
