import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from fastser import load_corpus
from fastser.data.labels import select_task, shared_emotions
from fastser.data.metrics import confusion, uar, war
from fastser.errors import InputError


def table_of(**emotions):
    rows = [(corpus, emotion) for corpus, held in emotions.items() for emotion in held.split()]
    return pd.DataFrame(rows, columns=["corpus", "emotion"])


@pytest.mark.parametrize(
    ("task", "counts"),
    [("arousal", {"high": 267, "low": 268}), ("valence", {"negative": 385, "positive": 150})],
)
def test_binary_tasks_give_the_paper_s_counts_for_emodb(corpora, task, counts):
    table, classes = select_task(load_corpus(corpora / "emodb"), task)
    assert dict(zip(classes, np.bincount(table["label"]), strict=True)) == counts


def test_a_task_says_what_it_leaves_out(caplog):
    table, classes = select_task(table_of(a="calm surprise anger Wry"), "valence")
    assert [classes[label] for label in table["label"]] == ["positive", "negative"]
    assert "emotion" not in table
    assert "Wry (1), surprise (1)" in caplog.text


def test_classes_take_any_usual_spelling_and_must_exist():
    table = table_of(a="anger fear sadness")
    assert select_task(table, "emotion", ["Sad", "ang"])[1] == ["anger", "sadness"]
    with pytest.raises(InputError, match="no clip is labelled 'angst'"):
        select_task(table, "emotion", ["anger", "angst"])
    with pytest.raises(InputError, match="needs two classes"):
        select_task(table, "valence")


def test_default_classes_are_the_usual_four_or_else_those_shared():
    five = "anger fear happiness neutral sadness"
    assert shared_emotions(table_of(a=five, b=five)) == ["anger", "happiness", "neutral", "sadness"]
    assert shared_emotions(table_of(a=five, b="fear anger calm")) == ["anger", "fear"]
    with pytest.raises(InputError, match="b has calm, fear"):
        shared_emotions(table_of(a=five, b="fear calm"))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_scores_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    recall = oracle.recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    assert uar(truth, predicted) == pytest.approx(100 * recall)
    assert war(truth, predicted) == pytest.approx(100 * oracle.accuracy_score(truth, predicted))
    counts = oracle.confusion_matrix(truth, predicted, labels=range(4))
    np.testing.assert_array_equal(confusion(truth, predicted, 4), counts)
