import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

from fastser.adapt import DomainScaler, SelfTraining, self_training
from fastser.errors import InputError


def shifted_domains(features=30, sources=90, targets=90, voices=0.0, seed=0):
    """Three classes whose centres partly move in the target, where six speakers take turns."""
    rng = np.random.default_rng(seed)
    rows = np.arange(sources + targets)
    y, domain, speakers = rows % 3, np.where(rows < sources, 0, -1), rows // 3 % 6
    centres = rng.standard_normal((2, 3, features))
    X = 0.6 * centres[0, y] + rng.standard_normal((len(y), features))
    moved = 0.7 * centres[1, y] - 0.35 * centres[0, y]
    X[sources:] += (moved + voices * rng.standard_normal((6, features))[speakers])[sources:]
    return DomainScaler().fit_transform(X, sample_domain=domain), y, domain, speakers


def plain_self_training(X, y, domain, speakers, alpha, rounds):
    """The definition: a weighted ridge over explicit rows, refitted for every clip left out."""
    source = domain >= 0
    X = X / np.sqrt((X[source] ** 2).sum(axis=1).mean())
    clips, voices = X[~source], speakers[~source]
    names, counts = np.unique(voices, return_counts=True)
    known = np.vstack([X[source], *(clips[voices == name].mean(axis=0) for name in names)])
    known, clips = np.c_[known, np.zeros(len(known))], np.c_[clips, np.ones(len(clips))]
    wanted = np.vstack([np.eye(3)[y[source]] - 1 / 3, np.zeros((len(names), 3))])
    weights = np.r_[compute_sample_weight("balanced", y[source]), 2 * counts]
    ridge = Ridge(alpha, fit_intercept=False)
    scores = ridge.fit(known, wanted, weights).predict(clips)
    for _ in range(rounds):
        labels = scores.argmax(axis=1)
        problem = np.vstack([clips, known]), np.vstack([np.eye(3)[labels] - 1 / 3, wanted])
        balanced = np.r_[compute_sample_weight("balanced", labels), weights]
        for i in range(len(clips)):
            others = balanced * (np.arange(len(balanced)) != i)
            scores[i] = ridge.fit(*problem, others).predict(clips[[i]])
        ridge.fit(*problem, balanced)
    return ridge.predict(clips)


@given(
    features=st.sampled_from([8, 70]),
    sources=st.integers(20, 50),
    alpha=st.sampled_from([0.1, 3.0]),
    rounds=st.integers(0, 2),
)
def test_matches_the_definition(features, sources, alpha, rounds):
    X, y, domain, speakers = shifted_domains(features, sources, targets=36)
    model = SelfTraining(alpha, rounds).fit(X, y, domain, speakers)
    assert model.speakers_evened_
    expected = plain_self_training(X, y, domain, speakers, alpha, rounds)
    np.testing.assert_allclose(model.decision_function(X[domain < 0]), expected, atol=1e-9)


def test_pseudo_labels_and_speakers_each_help():
    def accuracy(rounds, named):
        scores = []
        for seed in range(5):
            X, y, domain, speakers = shifted_domains(voices=0.6, seed=seed)
            model = SelfTraining(rounds=rounds).fit(X, y, domain, speakers if named else None)
            scores.append(model.score(X[domain < 0], y[domain < 0]))
        return np.mean(scores)

    assert accuracy(0, False) + 0.02 < accuracy(3, False) < accuracy(3, True) - 0.02


def test_speakers_who_each_have_one_emotion_are_not_evened_out():
    X, y, domain, speakers = shifted_domains(features=200)
    assert SelfTraining().fit(X, y, domain, speakers).speakers_evened_
    model = SelfTraining().fit(X, y, domain, speakers=y + 3 * (speakers % 2))
    assert not model.speakers_evened_
    np.testing.assert_allclose(model.coef_, SelfTraining().fit(X, y, domain).coef_, atol=1e-12)


def test_an_unbalanced_target_is_not_forced_into_balance():
    X, y, domain, _ = shifted_domains(features=100, targets=300)
    keep = (domain >= 0) | (y == 0) | (np.arange(len(y)) % 5 == 0)
    X = DomainScaler().fit_transform(X[keep], sample_domain=domain[keep])
    y, domain = y[keep], domain[keep]
    plain, trained = (
        SelfTraining(rounds=rounds).fit(X, y, domain).score(X[domain < 0], y[domain < 0])
        for rounds in (0, 3)
    )
    assert trained > max(plain, 0.8)  # Three classes of equal size would score 0.62 at best.


def test_the_targets_labels_are_never_read_and_the_input_is_left_alone():
    X, y, domain, _ = shifted_domains()
    names, before = np.array(["anger", "joy", "sadness"], object)[y], X.copy()
    hidden = SelfTraining().fit(X, np.where(domain < 0, None, names), domain)
    np.testing.assert_array_equal(hidden.coef_, SelfTraining().fit(X, y, domain).coef_)
    np.testing.assert_array_equal(X, before)
    assert hidden.classes_.tolist() == ["anger", "joy", "sadness"]


def test_a_grid_equals_separate_fits():
    X, y, domain, speakers = shifted_domains()
    models = list(
        SelfTraining().fit_grid(X, y, {"alpha": [0.3, 3], "rounds": [0, 2]}, domain, speakers)
    )
    assert len(models) == 4
    for model in models:
        alone = SelfTraining(**model.get_params()).fit(X, y, domain, speakers)
        np.testing.assert_allclose(model.decision_function(X), alone.decision_function(X))


@pytest.mark.parametrize(("targets", "rounds", "weight"), [(12, 1, 0.5), (60, 3, 2.5), (150, 6, 5)])
def test_a_small_target_gets_fewer_rounds_and_less_weight(targets, rounds, weight):
    data = shifted_domains(targets=targets)
    found = SelfTraining(rounds=6, target_weight=5, full_size=120).fit(*data)
    expected = SelfTraining(rounds=rounds, target_weight=weight).fit(*data)
    np.testing.assert_allclose(found.coef_, expected.coef_)


def test_a_large_target_is_sampled(monkeypatch):
    X, y, domain, speakers = shifted_domains(features=100)
    whole = SelfTraining().fit(X, y, domain, speakers)
    monkeypatch.setattr(self_training, "MAX_TARGET_ROWS", 60)
    sampled = SelfTraining().fit(X, y, domain, speakers)
    assert not np.allclose(sampled.coef_, whole.coef_)
    assert sampled.score(X[domain < 0], y[domain < 0]) > 0.95


def test_constant_features_stay_finite():
    X, y, domain, speakers = shifted_domains()
    assert np.isfinite(SelfTraining().fit(0 * X, y, domain, speakers).decision_function(X)).all()


@pytest.mark.parametrize("settings", [{"alpha": 0}, {"rounds": -1}, {"rounds": 1.5}])
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        SelfTraining(**settings).fit(*shifted_domains())


def test_it_sits_in_a_pipeline():
    X, y, domain, speakers = shifted_domains()
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(DomainScaler(), SelfTraining())
        pipeline.fit(5 * X + domain[:, None], y, sample_domain=domain, speakers=speakers)
    np.testing.assert_allclose(pipeline[-1].coef_, SelfTraining().fit(X, y, domain, speakers).coef_)


def test_scikit_learns_checks():
    check_estimator(SelfTraining(), on_skip=None)


@pytest.mark.parametrize("sample_domain", [None, 0])
def test_a_label_of_minus_one_marks_the_target(sample_domain):
    X, y, domain, _ = shifted_domains()
    expected = SelfTraining().fit(X, y, domain)
    found = SelfTraining().fit(X, np.where(domain < 0, -1, y), sample_domain)
    assert found.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(found.coef_, expected.coef_)


def test_one_domain_may_stand_for_all_rows():
    X, _, domain, _ = shifted_domains()
    scaler = DomainScaler().fit(X + domain[:, None], sample_domain=domain)
    np.testing.assert_array_equal(scaler.transform(X, 0), scaler.transform(X, 0 * domain))


def test_a_stated_mix_finds_the_centre_of_an_uneven_target():
    def recall(seed, mix):
        X, y, domain, _ = shifted_domains(targets=450, seed=seed)
        seen = (domain >= 0) | (y == 0) | (np.arange(len(y)) % 45 < 3)
        X[domain < 0] -= X[seen & (domain < 0)].mean(axis=0) / 2
        model = SelfTraining(mix=mix).fit(X[seen], y[seen], domain[seen])
        return model.score(X[domain < 0], y[domain < 0]), np.mean(
            model.predict(X[(domain < 0) & (y == 0)]) == 0
        )

    told, untold = (
        np.mean([recall(seed, mix) for seed in range(4)], 0) for mix in ([15, 1, 1], None)
    )
    assert told[0] > untold[0] - 0.02 and told[1] > untold[1] + 0.1
    with pytest.raises(InputError, match="mix must hold"):
        recall(0, [0.5, 0.5])


def test_softened_scores_show_which_of_the_rows_adapted_to_are_doubtful():
    X, y, domain, _ = shifted_domains(features=400)
    X = X + 3 * np.random.default_rng(1).standard_normal(X.shape)
    hard, soft = (SelfTraining(0.01, soften=each).fit(X, y, domain) for each in (0, 1))
    rows, truth = X[domain < 0], y[domain < 0]
    assert hard.decision_function(rows).max(axis=1).min() > 0.55  # A known label scores 2/3.
    sure, right = soft.decision_function(rows).max(axis=1), soft.predict(rows) == truth
    assert sure[~right].mean() < sure[right].mean() < 0.5
