"""Self-attention's cases. ADoGT's training step is its contest."""

import torch
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.diagnostics.contest import Contest
from fastser.diagnostics.equivalence import HALF_FLOATS, Case
from fastser.ops.attention import self_attention


def case(lengths: list[int], heads: int, width: int) -> Case:
    return Case(
        "self_attention",
        f"{heads} heads of {width}, up to {max(lengths)} steps",
        lambda: [torch.randn(sum(lengths), 3, heads, width, requires_grad=True)],
        lambda projected: self_attention(Clips(projected, torch.tensor(lengths))),
    )


def slotted_case(lengths: list[int], heads: int, width: int) -> Case:
    def inputs() -> list[Tensor]:
        rows = torch.randn(len(lengths) * max(lengths), 3, heads, width, requires_grad=True)
        return [rows, torch.tensor(lengths)]

    def run(projected: Tensor, lengths: Tensor) -> Tensor:
        slots = Slots(projected, lengths)
        return slots.with_rows(self_attention(slots)).cleared().rows

    name = f"{heads} heads of {width}, in slots of {max(lengths)}"
    return Case("self_attention", name, inputs, run, ("triton",), HALF_FLOATS)


CASES = [
    case([87, 1, 43, 16], heads=8, width=32),
    case([5, 201], heads=3, width=7),
    slotted_case([87, 1, 43], heads=2, width=32),
    slotted_case([64, 130], heads=1, width=64),
]
CONTESTS: list[Contest] = []
