"""`fastser doctor`."""

import typer

from fastser.cli.output import say, show_table


def doctor() -> None:
    """Show the back ends found, and check each kernel against its reference on this machine."""
    from fastser.diagnostics.doctor import check_kernels, describe_backends

    show_table(["back end", "status"], describe_backends().items(), names=2)
    verdicts = check_kernels()
    rows = [
        [*names, "FAILED" if verdict.failures else "ok", verdict.checks, f"{verdict.worst:.2f}"]
        for names, verdict in verdicts.items()
    ]
    show_table(["op", "back end", "result", "checks", "worst error / allowed"], rows, names=3)
    failures = [failure for verdict in verdicts.values() for failure in verdict.failures]
    if failures or not verdicts:
        say("\n".join(failures) or "No kernel can run here.")
        raise typer.Exit(1)
    say("Every kernel that can run here agrees with its float64 reference.")
