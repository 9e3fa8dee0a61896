"""The standardisation's cases. ADoGT's training step is its contest."""

import torch
from torch import Tensor

from fastser.clips import Slots
from fastser.diagnostics.contest import Contest
from fastser.diagnostics.equivalence import Case
from fastser.ops.standardisation import standardise


def case(lengths: list[int], bins: int, pack: bool = False) -> Case:
    def inputs() -> list[Tensor]:
        return [2 * torch.randn(len(lengths) * max(lengths), bins) - 3, torch.tensor(lengths)]

    def run(rows: Tensor, lengths: Tensor) -> Tensor:
        return standardise(Slots(rows, lengths), pack=pack).rows

    name, backend = f"{lengths} rows of {bins}{', packed' * pack}", "numba" if pack else "triton"
    return Case("standardise", name, inputs, run, backends=(backend,))


CASES = [
    case([150, 8, 64], bins=129),
    case([1, 0, 2], bins=3),
    case([150, 8, 1, 64], bins=129, pack=True),
]
CONTESTS: list[Contest] = []
