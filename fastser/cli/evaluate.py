"""`fastser evaluate`."""

from typing import Annotated

import typer

import fastser
from fastser.cli import options
from fastser.cli.output import say, show_evidence, show_scores
from fastser.cli.references import imported


def evaluate(
    corpora: options.Corpora,
    out: options.Results,
    target: options.Target = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help=f"{options.METHOD_HELP} {options.OWN_HELP}", show_default="svm, self-training"
        ),
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(help=f"{options.FEATURES_HELP} Repeatable.")
    ] = None,
    task: options.Task = "emotion",
    classes: options.Classes = None,
    pattern: options.Pattern = None,
    rename: options.Rename = None,
    seeds: Annotated[int, typer.Option(help=options.SEEDS_HELP, metavar="N")] = 1,
    folds: Annotated[
        str | None,
        typer.Option(
            metavar="K|speaker|split",
            help="Test within each corpus: in K folds of speakers, on each speaker in turn, or on "
            "the manifest's split.",
            show_default="for one corpus, its split or 5",
        ),
    ] = None,
    speaker_disjoint: options.SpeakerDisjoint = False,
    max_clips: options.MaxClips = None,
    settings: options.Settings = None,
    select: options.Select = None,
    baseline: Annotated[
        bool, typer.Option(help="Run svm, cnn or resnet too, for the table and the report.")
    ] = True,
    device: options.Device = None,
    jobs: options.Jobs = None,
    skip_broken: options.SkipBroken = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score methods on a corpus whose labels they never see, or on one corpus's unseen speakers."""
    from fastser.experiments.folder import read_run

    fastser.experiments.evaluate(
        options.read_corpora(corpora, pattern, rename),
        list(map(imported, method or ())),
        target=target,
        features=list(map(imported, features or ())),
        task=task,
        classes=options.parse_classes(classes),
        seeds=seeds,
        folds=folds,
        speaker_disjoint=speaker_disjoint,
        max_clips=max_clips,
        settings=options.parse_settings(settings),
        select=options.parse_select(select),
        baseline=baseline,
        device=device,
        jobs=jobs,
        out=out,
        skip_broken=skip_broken,
        overwrite=overwrite,
    )
    show_scores(fastser.experiments.load_results(out))
    across = read_run(out).across_corpora
    tested = "3/10 of the target" if across else "all the test clips"
    say(f"Recall in percent on {tested}; {options.describe_seeds(seeds)}.")
    if across and not speaker_disjoint:
        say("The other 7/10, used without labels, has the same speakers (see --speaker-disjoint).")
    show_evidence(out, "uar")
