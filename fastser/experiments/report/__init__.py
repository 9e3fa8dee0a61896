"""A run as one HTML page, with no script and nothing to fetch."""

from typing import Any

import jinja2
from markupsafe import Markup

from fastser.experiments.report import figures, tables
from fastser.experiments.results import Run, as_table
from fastser.text import printable

_MOST_COLOURS = 10  # As many as style.css defines.


def render_report(run: Run) -> str:
    """Return the page for a finished run. Everything that a user named is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["colour"] = lambda index: f"colour-{index % _MOST_COLOURS}"
    scores = as_table(run.cells).assign(result=run.cells)
    tasks = [
        {
            "name": name,
            "task": run.tasks[name],
            "parts": [
                tables.describe_part(part, run.score)
                for _, part in rows.groupby("part", sort=False)
            ],
            "heat_maps": tables.train_by_test(rows, run.score, list(run.tasks[name].clips)),
            "confusions": tables.confusions(rows, run.tasks[name].classes),
            "source_weights": tables.source_weights(rows),
            "figures": figures.draw_all(rows, run.score, run.tasks[name].classes),
        }
        for name, rows in scores.groupby("task", sort=False)
    ]
    return environment.get_template("page.html").render(
        run=run, tasks=tasks, systems=tables.list_settings(scores)
    )


def _inert(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
