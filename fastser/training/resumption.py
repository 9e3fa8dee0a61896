"""Moves a run between memory and its checkpoint, which only the leading process holds."""

import logging

from fastser.training.checkpoint import Checkpoint
from fastser.training.processes import current_processes
from fastser.training.state import TrainingState

logger = logging.getLogger(__name__)


def resume(checkpoint: Checkpoint | None, state: TrainingState) -> None:
    """Take a new run to where its checkpoint was written, if one was."""
    snapshot = current_processes().from_leader(checkpoint.read() if checkpoint else None)
    if snapshot is not None:
        state.restore(snapshot)
        logger.warning("Resuming from a checkpoint at step %d", state.step)


def save_if_due(
    checkpoint: Checkpoint | None, state: TrainingState, finished: bool = False
) -> None:
    """Write the checkpoint if it has grown old, or if the run has `finished`."""
    if checkpoint and (finished or checkpoint.due):
        checkpoint.write(state.snapshot())
