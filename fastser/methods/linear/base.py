"""What the methods on utterance features share: rehearsal, the two bands, adapting and state.

Each ends as a `Linear` map from a piece's features to its scores. A telephone changes nearly every
feature, so its band has a map of its own, learned from the same speech as a telephone carries it.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from fastser.array_file import Snapshot
from fastser.data.audio import as_paths
from fastser.data.pieces import by_telephone, is_telephone
from fastser.data.recording import Recording, as_recordings
from fastser.data.splits import number_values
from fastser.methods.calibration import fit_gain, probabilities
from fastser.methods.holdout import HeldOut, Rehearsal, describe_folds, holdout_folds
from fastser.methods.linear.rows import RowSource
from fastser.methods.linear.scaling import Domains, Target, scale_domains
from fastser.methods.linear.sources import Sources
from fastser.methods.method import Method
from fastser.progress import track

_TELEPHONE = "telephone."
# How much of what new speakers of the only source get right would be lost on a new corpus.
_DOUBT_ADAPTED, _DOUBT_UNADAPTED = 0.15, 0.25


class Linear(NamedTuple):
    """An affine map. With a `head` it is a projection, and the head scores its rows' directions."""

    weights: np.ndarray  # (features, classes), or (features, components) before a head
    bias: np.ndarray  # (classes,) or (components,)
    head: "Linear | None" = None
    on_softmax: bool = False  # As a head, it scores the projected rows' softmax instead.

    def scores(self, rows: np.ndarray) -> np.ndarray:
        mapped = rows.astype(np.float64) @ self.weights + self.bias
        if self.head is None:
            return mapped
        if self.head.on_softmax:
            return self.head.scores(probabilities(mapped, 1, None))
        lengths = np.linalg.norm(mapped, axis=1, keepdims=True)
        return self.head.scores(mapped / np.where(lengths > 0, lengths, 1))

    def times(self, gain: float) -> "Linear":
        if self.head is None:
            return self._replace(weights=gain * self.weights, bias=gain * self.bias)
        return self._replace(head=self.head.times(gain))

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        head = self.head.arrays(f"{prefix}head.") if self.head else {}
        mark = {f"{prefix}on_softmax": np.ones(1, bool)} if self.on_softmax else {}
        return {f"{prefix}weights": self.weights, f"{prefix}bias": self.bias} | mark | head

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> "Linear":
        head = cls.from_arrays(arrays, f"{prefix}head.") if f"{prefix}head.bias" in arrays else None
        on_softmax = f"{prefix}on_softmax" in arrays
        return cls(arrays[f"{prefix}weights"], arrays[f"{prefix}bias"], head, on_softmax)


@dataclass
class _Band:
    """The sources in one band, as rows or as a saved model's sums, and the map that they gave."""

    known: Sources | dict[str, np.ndarray]
    model: Linear | None = None

    @property
    def sources(self) -> Sources:
        return self.known if isinstance(self.known, Sources) else Sources.from_sums(self.known)

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        sums = self.known.sums() if isinstance(self.known, Sources) else self.known
        model = self.model.arrays(prefix) if self.model else {}
        return model | {f"{prefix}sums.{name}": array for name, array in sums.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> "_Band":
        start = f"{prefix}sums."
        sums = {key.removeprefix(start): arrays[key] for key in arrays if key.startswith(start)}
        return cls(sums, Linear.from_arrays(arrays, prefix) if f"{prefix}bias" in arrays else None)


class FeatureMethod(Method):
    """A method whose `Settings` have a field `features`, and which ends in a linear model."""

    needs_calibration = True
    recentres = True
    fewest_unlabelled = 8

    named_gain: ClassVar[float] = 1.0
    """How much surer than its rehearsal it may be, where the target names its speakers."""

    scaler: Any  # The latest fit's `DomainScaler`. It is not saved.
    _full: _Band  # It has no model if the target was all telephone speech.
    _telephone: _Band | None = None
    _postponed: tuple[pd.DataFrame, pd.DataFrame | None] | None = None
    _taken: tuple[str, list[Recording]] | None = None
    _clips: np.ndarray | None = None
    _when_adapted: dict[str, Any] | None = None  # The gain, and what the summary will say.

    @abstractmethod
    def learn(self, domains: Domains, candidates: Sequence[Any]) -> Iterator[Linear]:
        """Yield a model of scaled target rows for each of the settings, sharing what they can."""

    def rehearse(
        self,
        candidates: Sequence[Any],
        labelled: pd.DataFrame,
        folds: Sequence[Rehearsal],
        adapting: bool,
    ) -> list[HeldOut]:
        found: dict[Any, HeldOut] = {}
        for name in dict.fromkeys(candidate.features for candidate in candidates):
            group = [candidate for candidate in candidates if candidate.features == name]
            self._take_sources(labelled, name)
            found.update(zip(group, self._rehearse(group, folds, adapting), strict=True))
        return [found[candidate] for candidate in candidates]

    def fit(self, labelled: pd.DataFrame, unlabelled: pd.DataFrame | None) -> None:
        self._take_sources(labelled, self.settings.features)
        self._adapted = unlabelled is not None
        self._fit_full_band(unlabelled)
        self._postponed = None if self.settings.whole_clips else (labelled, unlabelled)

    def finish(self) -> None:
        """Fit the telephone's band, which a fit that is only scored may never need."""
        if self._postponed:
            labelled, unlabelled = self._postponed
            rows = self._extract(by_telephone(labelled))
            self._telephone = _Band(self._full.sources._replace(rows=rows))
            self._fit_band(
                self._telephone, None if unlabelled is None else by_telephone(unlabelled)
            )
        self._postponed = self._taken = None

    def calibrate(self, held_out: HeldOut, unit: str) -> None:
        super().calibrate(held_out, unit)
        self.gain = self._fit_gain(held_out, unit, self._adapted)
        if self._adapted:
            self._when_adapted = {"gain": self.gain, "summary": held_out.summary(unit)}

    def adapt(self, target: pd.DataFrame, mix: np.ndarray | None) -> None:
        # The tables may still fail to be read, and the model must then stay as it is.
        trial = copy.copy(self)
        trial._full, trial._telephone = copy.copy(self._full), copy.copy(self._telephone)
        rehearsed = self._rehearse_adapting()
        trial.summary, trial.gain = self.summary | rehearsed["summary"], rehearsed["gain"]
        trial.mix = mix
        trial._fit_full_band(target)
        if trial._telephone:
            trial._fit_band(trial._telephone, by_telephone(target))
        vars(self).update(vars(trial))

    def predict_proba(self, recordings: list[Recording]) -> np.ndarray:
        listed = pd.DataFrame({"path": as_paths(recordings), "recording": recordings}, dtype=object)
        narrow = is_telephone(recordings) | (self._full.model is None)
        if narrow.any():
            self.finish()
        bands = (self._full, listed[~narrow]), (self._telephone, by_telephone(listed[narrow]))
        scores = [self._scores(band, heard) for band, heard in bands if len(heard)]
        places = np.argsort(np.argsort(narrow, kind="stable"))
        return probabilities(np.concatenate(scores)[places], self.gain, self.mix)

    def maps(self) -> tuple[str, list[Linear | None]]:
        """The features' source, and the maps of the full band and of the telephone's."""
        self.finish()
        bands = [self._full, self._telephone] if self._telephone else [self._full]
        return self._extract.source, [band.model for band in bands]

    def state(self) -> Snapshot:
        self.finish()
        features = self._extract.state()
        values, arrays = features.values, features.arrays
        if self.is_from_first_release:
            assert self._full.model
            return Snapshot(
                values, arrays | self._full.model.arrays() | self._full.sources._asdict()
            )
        telephone = self._telephone.arrays(_TELEPHONE) if self._telephone else {}
        values = values | {"when_adapted": self._rehearse_adapting()}
        return Snapshot(values, arrays | self._full.arrays() | telephone)

    def restore(self, state: Snapshot) -> None:
        self._extract, self._full = (
            RowSource.restore(state, self.device),
            _Band.from_arrays(state.arrays),
        )
        self.is_from_first_release = "when_adapted" not in state.values
        if self.is_from_first_release:
            self._full.known = Sources(*(state.arrays[name] for name in Sources._fields))
            return
        self._when_adapted = dict(state.values["when_adapted"])
        if not self.settings.whole_clips:
            self._telephone = _Band.from_arrays(state.arrays, _TELEPHONE)

    def _scores(self, band: _Band | None, heard: pd.DataFrame) -> np.ndarray:
        assert band and band.model
        return band.model.scores(self._extract(heard))

    def _take_sources(self, labelled: pd.DataFrame, features: str) -> None:
        taken = features, list(labelled.get("recording", labelled["path"]))
        if taken != self._taken:  # A fit mostly follows the rehearsal of the same rows.
            self._extract = RowSource.locate(features, self.device)
            self._rows, self._taken = self._extract(labelled), taken
        corpora, speakers, self._clips = (
            number_values(labelled[column]) for column in ("corpus", "speaker", "path")
        )
        labels = labelled["label"].to_numpy(np.int64)
        self._full = _Band(Sources(self._rows, labels, corpora, speakers))

    def _fit_full_band(self, target: pd.DataFrame | None) -> None:
        """Where the target has too little speech in it, the telephone's band serves for all."""
        self._full.model = None
        if target is not None and (narrow := is_telephone(as_recordings(target))).any():
            target = target[~narrow]
            if len(target) < max(self.fewest_unlabelled, narrow.sum() / 10):
                return
        self._fit_band(self._full, target)

    def _fit_band(self, band: _Band, table: pd.DataFrame | None) -> None:
        target = None
        if table is not None:
            labels = (
                table["label"].to_numpy(np.int64) if "label" in table else np.full(len(table), -1)
            )
            target = Target(self._extract(table), table["speaker"].to_numpy(object), labels)
        [model] = self._train(band.sources, target, [self.settings])
        named = table is not None and table["speaker"].nunique() > 1
        band.model = model.times(self.named_gain if named and not self.is_from_first_release else 1)

    def _rehearse_adapting(self) -> dict[str, Any]:
        """It takes the sources' own rows, so a model that is not adapted yet saves it for later."""
        if self._when_adapted is None:
            table, gain, summary = self._full.sources.table(self._clips), 1.0, {}
            if folds := holdout_folds(table, self.seed):
                [held_out] = self._rehearse([self.settings], folds, adapting=True)
                unit = describe_folds(table, folds)
                gain, summary = self._fit_gain(held_out, unit, True), held_out.summary(unit)
            self._when_adapted = {"gain": gain, "summary": summary}
        return self._when_adapted

    def _fit_gain(self, held_out: HeldOut, unit: str, adapted: bool) -> float:
        doubt = _DOUBT_ADAPTED if adapted else _DOUBT_UNADAPTED
        if unit == "corpora" or self.is_from_first_release:
            doubt = 0
        return fit_gain(np.concatenate(held_out.scores), np.concatenate(held_out.labels), doubt)

    def _rehearse(
        self, candidates: Sequence[Any], folds: Sequence[Rehearsal], adapting: bool
    ) -> list[HeldOut]:
        trial, sources = copy.copy(self), self._full.sources
        speakers = sources.table()["speaker"].to_numpy(object)
        as_target = Target(sources.rows, speakers, np.full(len(speakers), -1))
        found = [HeldOut([sources.labels[fold.test] for fold in folds], []) for _ in candidates]
        for fold in track(folds, "Holding out sources"):
            # A held-out source's own mix stands for the one that a user would state.
            counts = np.bincount(sources.labels[fold.adapt], minlength=sources.labels.max() + 1) + 1
            trial.mix = counts / counts.sum() if self._states_mix(counts) else None
            target = as_target.take(fold.adapt) if adapting else None
            models = trial._train(sources.take(fold.train), target, candidates)
            for held_out, model in zip(found, models, strict=True):
                held_out.scores.append(model.scores(sources.rows[fold.test]))
        return found

    def _states_mix(self, counts: np.ndarray) -> bool:
        return not self.settings.whole_clips and counts.max() > 3 * counts.min()

    def _train(
        self, sources: Sources, target: Target | None, candidates: Sequence[Any]
    ) -> Iterator[Linear]:
        """Yield each candidate's model of unscaled rows."""
        domains, self.scaler = scale_domains(
            sources, target, self.mix, not self.settings.whole_clips
        )
        for model in self.learn(domains, candidates):
            weights = model.weights / self.scaler.scale_[-1][:, None]
            yield Linear(weights, model.bias - self.scaler.mean_[-1] @ weights, model.head)
