"""Runs an experiment's cells through joblib. This process alone writes to the run's folder."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import nullcontext
from logging.handlers import QueueHandler
from pathlib import Path
from platform import python_version
from queue import SimpleQueue

import joblib
import pandas as pd

from fastser.data.audit import open_clips
from fastser.data.pieces import speech_table
from fastser.errors import InputError
from fastser.experiments.candidates import input_name
from fastser.experiments.cells import Cell, Outcome, run_cell
from fastser.experiments.comparison import compare_run
from fastser.experiments.experiment import Experiment, Scope
from fastser.experiments.folder import LATEX, SUMMARY, Folder, as_saved, table_text
from fastser.experiments.plan import Plan, Step
from fastser.experiments.predictions import PREDICTIONS, list_predictions
from fastser.experiments.report import render_report
from fastser.experiments.results import Result, Run, as_table
from fastser.features import extract
from fastser.features.table import is_feature_table
from fastser.methods.device import choose_device
from fastser.methods.method import is_network
from fastser.methods.prediction import NO_SPEECH
from fastser.orphans import end_with_parent
from fastser.progress import console, track
from fastser.provenance import package_versions
from fastser.storage import output_folder
from fastser.version import __version__

logger = logging.getLogger(__name__)
_worker_log: SimpleQueue[logging.LogRecord] = SimpleQueue()


def run_experiment(
    name: str,
    experiment: Experiment,
    corpora: pd.DataFrame,
    scope: Scope,
    *,
    device: str | None,
    jobs: int | None,
    out: str | os.PathLike[str] | None,
    skip_broken: bool,
    overwrite: bool,
    unrequested: Collection[str] = (),
) -> pd.DataFrame:
    """Return a row per fit and test corpus. The `unrequested` methods appear in the report only."""
    if jobs == 0:
        raise InputError("jobs must be at least 1, or -1 for one on each core")
    with nullcontext() if out is None else output_folder(Path(out)):
        folder = None if out is None else Folder(Path(out), overwrite)
        [table] = open_clips(corpora, skip_broken=skip_broken)
        plan = Plan(experiment, table, scope, choose_device(device))
        run = Run(
            experiment=name,
            title=experiment.title,
            description=experiment.description,
            score=experiment.score,
            tasks=plan.tasks,
            seeds=list(range(experiment.seeds)),
            speaker_disjoint=scope.speaker_disjoint,
            max_clips=scope.max_clips,
            synthetic=bool((table["elicitation"] == "synthetic").any()),
            across_corpora=experiment.across_corpora,
            notes=plan.notes,
            device=plan.device,
            backend=plan.backend,
            versions={"fastser": __version__, "python": python_version()} | package_versions(),
            software={k: v for step in plan.steps for k, v in step.identity.software.items()},
        )
        cells = {step.identity.key: step.cell for step in plan.steps}
        outcomes = folder.begin(run, [step.identity for step in plan.steps]) if folder else {}
        if outcomes:
            logger.warning("%d of %d fits are saved in %s already", len(outcomes), len(cells), out)
        results: list[list[Result]] = [[] for _ in plan.steps]

        def record() -> None:
            for step, rows in zip(plan.steps, results, strict=True):
                if not rows and step.identity.key in outcomes:
                    rows += _describe(step, outcomes[step.identity.key], run, scope, unrequested)
            run.cells, run.finished = [row for rows in results for row in rows], all(results)
            if folder:
                folder.save_run(run)

        record()
        pending = {key: cell for key, cell in cells.items() if key not in outcomes}
        for key, outcome in track(_run_cells(pending, jobs), "Fitting", len(pending)):
            outcomes[key] = as_saved(outcome)
            if folder:
                folder.save_cell(key, outcome)
            record()
        for note in _speechless_notes(plan.steps, outcomes):
            logger.warning(note)
            run.notes.append(note)
        if folder:
            predictions = [
                list_predictions(
                    step.cell.fold.test, outcomes[row.key], row, run.tasks[row.task].classes
                )
                for step, rows in zip(plan.steps, results, strict=True)
                for row in rows
            ]
            _publish(folder, run, pd.concat(predictions, ignore_index=True))
    return as_table([result for result in run.cells if result.requested])


def _speechless_notes(steps: Iterable[Step], outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    paths: dict[str, set[str]] = {}
    for step in steps:
        speechless = [row[0] is None for row in outcomes[step.identity.key].probabilities]
        for corpus, path in step.cell.fold.test.loc[speechless, ["corpus", "path"]].to_numpy():
            paths.setdefault(corpus, set()).add(path)
    for corpus, own in paths.items():
        yield (
            f"No speech was found in {len(own)} test clip(s) of {corpus}, such as "
            f'{Path(min(own)).name}. Each is predicted as "{NO_SPEECH}" and counts as wrong.'
        )


def _publish(folder: Folder, run: Run, predictions: pd.DataFrame) -> None:
    summary = compare_run(run, predictions)
    report, latex = render_report(run, summary)
    tables = {
        PREDICTIONS: table_text(predictions),
        SUMMARY: table_text(summary.round(5)),
        LATEX: latex,
    }
    folder.finish(run, tables, report)


def _run_cells(cells: Mapping[str, Cell], jobs: int | None) -> Iterator[tuple[str, Outcome]]:
    if joblib.effective_n_jobs(jobs) > 1:
        _fill_feature_cache(cells.values())
    setup = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, **setup)
    done = parallel(joblib.delayed(_work)(*item) for item in cells.items())
    for key, outcome, records in done:
        for record in records:
            logging.getLogger(record.name).log(record.levelno, record.message)
        yield key, outcome


def _work(key: str, cell: Cell) -> tuple[str, Outcome, list[logging.LogRecord]]:
    outcome = run_cell(cell)
    return key, outcome, [_worker_log.get() for _ in range(_worker_log.qsize())]


def _start_worker(parent: int) -> None:
    """Only the parent shows progress and warnings, and so each just once."""
    console.quiet = True
    logging.getLogger("fastser").addHandler(QueueHandler(_worker_log))
    end_with_parent(parent)


def _fill_feature_cache(cells: Iterable[Cell]) -> None:
    """Extract each clip's features once, where the first cell of every worker would."""
    wanted: dict[tuple[str, bool, str], dict[int, pd.DataFrame]] = {}
    for cell in cells:
        if is_network(cell.candidate.method):
            continue
        settings, fold = cell.candidate.trials()[-1], cell.fold
        if (features := getattr(settings, "features", None)) and not is_feature_table(features):
            tables = wanted.setdefault((features, settings.whole_clips, cell.device), {})
            tables |= {id(each): each for each in (fold.sources, fold.unlabelled, fold.test)}
    for (features, whole, device), tables in wanted.items():
        clips = pd.concat(tables.values()).drop_duplicates("path", ignore_index=True)
        extract(clips if whole else speech_table(clips), features, device=device)


def _describe(
    step: Step, outcome: Outcome, run: Run, scope: Scope, unrequested: Collection[str]
) -> Iterator[Result]:
    part, fold, candidate = step.part, step.cell.fold, step.cell.candidate
    system = str(candidate.label or candidate.method)
    sources = list(fold.sources["corpus"].unique())
    # A saved fit may know the same features under another name.
    features = "|".join(candidate.select.get("features", [])) or candidate.settings.get("features")
    # A paper's score stands beside ours only for its own classes, corpora and split.
    comparable = scope == Scope(scope.target, None, None, speaker_disjoint=False)
    published = part.published if comparable else None
    for target, scores in outcome.scores.items():
        sizes = run.tasks[step.task].clips
        if not part.best_source:
            sizes = {name: sizes[name] for name in [*sources, target]}
        yield Result(
            method=str(candidate.method),
            features=str(features or input_name(outcome.settings)),
            task=step.task,
            sources="+".join(sources[:1] if part.labelled_share else sources),
            target=target,
            seed=step.cell.seed,
            war=scores.war,
            uar=scores.uar,
            part=part.title,
            system=system,
            best_source=part.best_source,
            labelled_share=part.labelled_share,
            published=published.look_up(sizes, step.task, system, target) if published else None,
            requested=candidate.method not in unrequested,
            confusion=scores.confusion,
            speechless=scores.speechless,
            clips={
                "sources": len(fold.sources),
                "unlabelled": 0 if fold.unlabelled is None else len(fold.unlabelled),
                "test": sum(map(sum, scores.confusion)) + sum(scores.speechless),
            },
            settings=outcome.settings,
            summary=outcome.summary,
            embedding=outcome.embedding,
            seconds=outcome.seconds,
            key=step.identity.key,
            inputs=step.identity.inputs,
            lacks=run.tasks[step.task].lacks.get(target, ""),
            fold=fold.number,
            folds=fold.count,
        )
