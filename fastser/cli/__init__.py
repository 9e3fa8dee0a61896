"""The `fastser` command. Each command imports what it needs when it runs, so `--help` is quick."""

import io
import logging
import sys
from typing import Annotated

import typer

from fastser.cli.corpus import corpus
from fastser.cli.demo import demo
from fastser.cli.doctor import doctor
from fastser.cli.evaluate import evaluate
from fastser.cli.model import adapt, predict, train
from fastser.cli.options import gather_classes
from fastser.cli.output import Notices, note
from fastser.cli.reproduce import pretrain, reproduce
from fastser.errors import BackendError, InputError
from fastser.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, corpus, evaluate, train, adapt, predict, pretrain, reproduce, doctor):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastser {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Speech emotion recognition across corpora."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends in a message and status 1, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A pipe on Windows cannot hold every file name.
    logger, notices = logging.getLogger("fastser"), Notices()
    logger.addHandler(notices)
    try:
        app(gather_classes(sys.argv[1:] if arguments is None else arguments), prog_name="fastser")
    except (InputError, BackendError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
    finally:
        logger.removeHandler(notices)
