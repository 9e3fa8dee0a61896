"""`fastser evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import fastser
from fastser.cli import options
from fastser.cli.output import say, show_scores


def evaluate(
    corpora: options.Corpora,
    out: Annotated[Path, typer.Option(help="The folder for results.csv and run.json.")],
    target: Annotated[
        str | None, typer.Option(help="The corpus to test on.", show_default="each in turn")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(help=f"{options.METHOD_HELP} Repeatable.", show_default="svm, self-training"),
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(help=f"{options.FEATURES_HELP} Repeatable.")
    ] = None,
    task: options.Task = "emotion",
    classes: options.Classes = None,
    seeds: Annotated[int, typer.Option(help="Repeat with seeds 0 to N - 1.", metavar="N")] = 1,
    speaker_disjoint: Annotated[
        bool, typer.Option("--speaker-disjoint", help="Test on speakers that no fit has heard.")
    ] = False,
    settings: options.Settings = None,
    select: options.Select = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score methods on a corpus whose labels they never see."""
    results = fastser.experiments.evaluate(
        corpora,
        method,
        target=target,
        features=features or (),
        task=task,
        classes=options.parse_classes(classes),
        seeds=seeds,
        speaker_disjoint=speaker_disjoint,
        settings=options.parse_settings(settings),
        select=options.parse_select(select),
        device=device,
        out=out,
        overwrite=overwrite,
    )
    show_scores(results)
    spread = f"mean and deviation over {seeds} seeds" if seeds > 1 else "one seed (see --seeds)"
    say(f"Recall in percent on 3/10 of the target; {spread}.")
    if not speaker_disjoint:
        say("The other 7/10, used without labels, has the same speakers (see --speaker-disjoint).")
    say(f"Saved {out / 'results.csv'} and {out / 'run.json'}.")
