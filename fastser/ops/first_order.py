"""A kernel's backward pass is not itself differentiable."""

import torch

from fastser.errors import BackendError


def refuse_second_derivatives(op: str) -> None:
    """Call first in a `backward`; `once_differentiable` lets a constant upstream gradient by."""
    if torch.is_grad_enabled():
        raise BackendError(
            f"{op} has no second derivatives in its kernels. For create_graph=True, run the "
            'forward pass under fastser.use_backend("reference").'
        )
