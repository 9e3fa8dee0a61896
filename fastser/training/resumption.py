"""Moves a run between memory and its checkpoint, which only the leading process holds."""

import logging

from fastser.training.checkpoint import Checkpoint
from fastser.training.processes import current_processes
from fastser.training.state import TrainingState
from fastser.training.store import ClipStore

logger = logging.getLogger(__name__)


def resume(checkpoint: Checkpoint | None, state: TrainingState, store: ClipStore) -> None:
    """Take a new run to where its checkpoint was written, if one was."""
    processes = current_processes()
    snapshot = processes.from_leader(checkpoint.read() if checkpoint else None)
    if snapshot is None:
        return
    state.restore(snapshot)
    logger.warning("Resuming from a checkpoint at step %d", state.step)
    if len(by_rank := snapshot.values["encoded_batches"]) == processes.count:
        store.encode_again(state.model, by_rank[processes.rank])


def save_if_due(
    checkpoint: Checkpoint | None, state: TrainingState, store: ClipStore, finished: bool = False
) -> None:
    """Write the checkpoint if it has grown old, or if the run has `finished`."""
    processes = current_processes()
    if not processes.from_leader(checkpoint is not None and (finished or checkpoint.due)):
        return
    encoded_batches = processes.gather(store.encoded_batches)
    if checkpoint:
        snapshot = state.snapshot()
        snapshot.values["encoded_batches"] = encoded_batches
        checkpoint.write(snapshot)
