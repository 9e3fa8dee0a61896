"""One interface to every method: tables of clips in, emotions out."""

import copy
import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fastser.array_file import Snapshot
from fastser.data.audio import SAMPLE_RATE
from fastser.data.audit import distinct_clips, open_clips
from fastser.data.corpus import Corpus, load_corpora
from fastser.data.labels import label_as, select_task, training_emotions
from fastser.data.sources import Audio, gather_audio, unlabelled_table
from fastser.errors import InputError
from fastser.features.own import named_features
from fastser.methods.device import choose_device
from fastser.methods.method import (
    DEFAULT_METHOD,
    Method,
    check_settings,
    method_class,
    setting_names,
)
from fastser.methods.mix import UNSTATED, Mix, implies_even, read_mix
from fastser.methods.own import named_method, with_named_features
from fastser.methods.prediction import NO_SPEECH, predict_pieces, predict_recordings
from fastser.methods.selection import fit_method, list_settings, target_speech
from fastser.plugins import Plugin
from fastser.recognizer.storage import BUILTIN, Description, is_builtin, read_model, write_model
from fastser.recognizer.stream import Place, Stream
from fastser.storage import output_folder
from fastser.version import __version__

logger = logging.getLogger(__name__)


class Recognizer:
    """Learns emotions from labelled corpora, for recordings that may come from elsewhere.

    Args:
        method: "self-training", "mutcl", "svm", a baseline such as "coral" or "jda", "cnn",
            "adogt" or one of ADoGT's ablations. Or your own classifier or PyTorch module, which
            cannot be saved.
        task: "emotion", "arousal" or "valence".
        classes: The emotions to learn from, or "all"; by default those that all corpora share.
        seed: Fixes every random choice.
        device: "cpu", "cuda", "cuda:1" or "mps"; by default a CUDA GPU when there is one.
        select: Candidate values by setting, to choose among by holding out each source corpus.
        settings: The method's own, such as `features="whisper"` or `steps=300`.

    Attributes:
        classes_: The class names, in the order of `predict_proba`'s columns.
        method_: The fitted method, with its full `settings` and a `summary` of the fit.
    """

    classes_: np.ndarray
    method_: Method

    def __init__(
        self,
        method: Any = DEFAULT_METHOD,
        *,
        task: str = "emotion",
        classes: Sequence[str] | str | None = None,
        seed: int = 0,
        device: str | None = None,
        select: Mapping[str, Sequence[Any]] | None = None,
        **settings: Any,
    ) -> None:
        self.method = named_method(method)
        self.task = task
        self.classes = classes
        self.seed = seed
        self.device = choose_device(device)
        self.settings, self.select = with_named_features(settings, select or {})
        self._unfitted_method()  # A bad setting fails here, not after the audio has been read.

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return f"Recognizer({self.method!r}, task={self.task!r}{settings})"

    def fit(
        self,
        labelled: Corpus | Iterable[Corpus],
        unlabelled: Audio | None = None,
        *,
        mix: Mix | None = None,
        examples: Corpus | Iterable[Corpus] | None = None,
        sample_rate: float | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        skip_broken: bool = False,
    ) -> Self:
        """Train on labelled corpora, adapting to `unlabelled`, whose labels are never read.

        `labelled` is a table as from `load_corpus`, a corpus's path, or a list of those. The next
        four arguments are as in `adapt`. With `skip_broken`, unusable recordings are named in a
        warning and left out.

        A network keeps its progress in the folder `checkpoints`, and the same call goes on from
        there after an interruption. `save` removes the checkpoints.
        """
        if examples is not None:
            self._require_adaptable()
            fitted = copy.copy(self).fit(labelled, skip_broken=skip_broken)
            fitted.adapt(
                unlabelled,
                mix=mix,
                examples=examples,
                sample_rate=sample_rate,
                skip_broken=skip_broken,
            )
            self.method_, self.classes_ = fitted.method_, fitted.classes_
            return self

        folder = None if checkpoints is None else Path(checkpoints).absolute()
        tables = [load_corpora(labelled)]
        wanted = training_emotions(tables[0], self.task, self.classes)
        if unlabelled is not None:
            tables.append(unlabelled_table(unlabelled, sample_rate))
            recentres = any(
                map(
                    method_class(self.method).needs_mix,
                    list_settings(self.method, self.settings, self.select),
                )
            )
            if mix is None and recentres and not implies_even(tables[1]):
                raise InputError(UNSTATED)
        tables[0], classes = select_task(tables[0], self.task, wanted)
        shares = read_mix(mix, classes)
        sources, *targets = distinct_clips(
            *open_clips(*tables, skip_broken=skip_broken), classes=classes
        )
        require_classes(sources, classes)
        with output_folder(folder) if folder else nullcontext():
            method = fit_method(
                self.method,
                self.settings,
                self.select,
                sources,
                targets[0] if targets else None,
                seed=self.seed,
                device=self.device,
                checkpoints=folder,
                mix=shares,
            )
        method.finish()
        self.method_, self.classes_ = method, np.array(classes, dtype=object)
        return self

    def adapt(
        self,
        unlabelled: Audio | None = None,
        *,
        mix: Mix | None = None,
        examples: Corpus | Iterable[Corpus] | None = None,
        sample_rate: float | None = None,
        skip_broken: bool = False,
    ) -> Self:
        """Adapt a trained recognizer to a set of recordings, in place of any earlier set.

        Args:
            unlabelled: What `predict` takes, or corpora. A table may name the speakers.
            mix: "even", or rough shares of the speech such as {"neutral": 0.8}; the other classes
                share the rest. It is needed unless there are `examples`, or `unlabelled` is a
                known acted corpus.
            examples: A few labelled clips of the same kind, as a corpus. They may come alone.
            sample_rate: That of any arrays and tensors in `unlabelled`.
        """
        method, classes = self._fitted_method(), list(self.classes_)
        self._require_adaptable()
        shares = read_mix(mix, classes)
        tables = [] if examples is None else [label_as(load_corpora(examples), self.task, classes)]
        if unlabelled is not None:
            tables.append(unlabelled_table(unlabelled, sample_rate))
        if not tables:
            raise InputError("there is nothing to adapt to: give recordings, examples or both")
        if mix is None and examples is None and not implies_even(tables[0]):
            if not method.is_from_first_release:
                raise InputError(UNSTATED)
            logger.warning("This model takes the emotions as equally frequent, unless given a mix")
        target, *rest = distinct_clips(
            *open_clips(*tables, skip_broken=skip_broken), classes=classes
        )
        for table in rest:  # The examples may be among the recordings.
            others = table[~table["sound"].isin(target["sound"])].assign(label=-1)
            target = pd.concat([target, others], ignore_index=True)
        target = target_speech(method, target)
        method.check_target(target)
        method.adapt(target, shares)
        return self

    def predict_proba(self, paths: Audio, sample_rate: float | None = None) -> np.ndarray:
        """Return (recordings, classes) probabilities: the mean over each one's speech, or NaN.

        `paths` may also be open files, or arrays and tensors at `sample_rate`. A folder or a
        manifest stands for its recordings. No recording's row depends on the others.
        """
        method = self._fitted_method()
        return predict_recordings(method, gather_audio(paths, sample_rate), len(self.classes_))

    def predict(self, paths: Audio, sample_rate: float | None = None) -> np.ndarray:
        """Return each recording's most probable class by name, or "no speech"."""
        return self.name_classes(self.predict_proba(paths, sample_rate))

    def name_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return what `predict` would, for the rows of `predict_proba`."""
        names = self.classes_[probabilities.argmax(axis=1)]
        return np.where(np.isnan(probabilities[:, 0]), NO_SPEECH, names)

    def timeline(self, audio: Audio, sample_rate: float | None = None) -> pd.DataFrame:
        """Return a row for each stretch of speech in what `predict` takes.

        The columns are path, channel, start and end in seconds, emotion, and each class's
        probability. The channel is 0 unless the channels hold different talkers. A recording
        without speech has one row, with "no speech" and no times or probabilities.
        """
        method = self._method_on_pieces()
        recordings, places = gather_audio(audio, sample_rate), []
        rows: list[np.ndarray] = []
        for whole, (pieces, found) in zip(
            recordings, predict_pieces(method, recordings), strict=True
        ):
            spans = [piece.span for piece in pieces]
            places += [
                (whole.path, span.channel or 0, span.start / SAMPLE_RATE, span.end / SAMPLE_RATE)
                for span in spans
            ] or [(whole.path, 0, np.nan, np.nan)]
            rows.extend(found if pieces else np.full((1, len(self.classes_)), np.nan))
        return self._as_timeline(places, rows)

    def stream(self, sample_rate: float) -> Stream:
        """Return a `Stream`, which takes one channel of live audio in chunks of any size.

        Its `push(chunk)` and `close()` each return the rows of `timeline` that are complete.
        """
        return Stream(self._method_on_pieces(), sample_rate, self._as_timeline)

    def export(self, file: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a network or a Whisper model as ONNX, from a waveform to the probabilities."""
        from fastser.recognizer.export import write_onnx

        write_onnx(self._fitted_method(), list(self.classes_), Path(file), overwrite)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model to a folder. One that is there already is replaced only on request."""
        method = self._fitted_method()
        if isinstance(self.method, Plugin):
            raise InputError(f"a model's folder holds no code, so it cannot hold {self.method!r}")
        state = method.state()
        description = Description(
            fastser_version=__version__,
            method=self.method,
            task=self.task,
            classes=list(self.classes_),
            seed=method.seed,
            settings=dataclasses.asdict(method.settings),
            summary=method.summary,
            state=state.values,
            gain=method.gain,
            mix=None if method.mix is None else method.mix.tolist(),
        )
        write_model(Path(folder), description, state.arrays, overwrite)
        if method.checkpoints:
            method.checkpoints.discard()

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], device: str | None = None, *, features: Any = None
    ) -> Self:
        """Read a saved model, or "builtin", onto any device. No code from the folder is run.

        So a model that learned from your own function or extractor needs it again, as `features`.
        """
        saved, arrays = read_model(BUILTIN if is_builtin(folder) else Path(folder))
        device = choose_device(device)
        _give_own_features(saved, named_features(features), folder)
        try:
            settings = saved.settings
            recognizer = cls(
                saved.method, task=saved.task, seed=saved.seed, device=device, **settings
            )
            method = recognizer._unfitted_method()
            # Today's default may not be what the model was trained with.
            if missing := [name for name in setting_names(saved.method) if name not in settings]:
                raise InputError(f"it does not record the setting {missing[0]!r}")
            method.restore(Snapshot(saved.state, arrays))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder}: cannot restore this model, saved by fastser {saved.fastser_version}: "
                f"{error}"
            ) from error
        method.summary, method.gain = saved.summary, saved.gain
        method.mix = None if saved.mix is None else np.array(saved.mix)
        recognizer.method_, recognizer.classes_ = method, np.array(saved.classes, dtype=object)
        return recognizer

    def _as_timeline(self, places: Sequence[Place], rows: Sequence[np.ndarray]) -> pd.DataFrame:
        probabilities = np.reshape(rows, (len(rows), len(self.classes_)))
        table = pd.DataFrame(places, columns=["path", "channel", "start", "end"], dtype=object)
        table = table.astype({"channel": int, "start": float, "end": float})
        table["emotion"] = self.name_classes(probabilities)
        return pd.concat([table, pd.DataFrame(probabilities, columns=self.classes_)], axis=1)

    def _unfitted_method(self) -> Method:
        settings = check_settings(self.method, self.settings)
        return method_class(self.method)(self.method, settings, seed=self.seed, device=self.device)

    def _method_on_pieces(self) -> Method:
        if (method := self._fitted_method()).settings.whole_clips:
            raise InputError(
                "this model learned from whole clips or from a table of features, so it has no "
                "timeline. Train one on the audio, with this version of fastser"
            )
        return method

    def _require_adaptable(self) -> None:
        if not method_class(self.method).recentres:
            raise InputError(
                f"method {self.method!r} cannot adapt after training, or to labelled examples: "
                "fit it again with the unlabelled recordings, and with any examples as a source"
            )

    def _fitted_method(self) -> Method:
        if not hasattr(self, "method_"):
            raise InputError("this Recognizer is not trained: call fit, or use Recognizer.load")
        return self.method_


def _give_own_features(saved: Description, features: Any, folder: object) -> None:
    if not saved.state.get("own_features"):
        if features is not None:
            raise InputError(f"{folder}: has its own features, and takes no others")
    elif isinstance(features, Plugin):
        saved.settings["features"] = saved.state["source"] = features
    else:
        raise InputError(
            f"{folder}: learned from {saved.state.get('source')!r}, and loading a model runs no "
            "code. Pass that with --features module:name (features= in Python)"
        )


def require_classes(sources: pd.DataFrame, classes: Sequence[str]) -> None:
    """Raise unless the labelled sources hold a clip of every class."""
    if absent := sorted(set(range(len(classes))) - set(sources["label"])):
        corpora = ", ".join(sources["corpus"].unique())
        raise InputError(f"no distinct clip of class {classes[absent[0]]!r} to learn in {corpora}")
