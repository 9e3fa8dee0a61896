"""Every private name of PyTorch that fastser needs. A test of each fails if PyTorch changes it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_unflatten as tree_unflatten

Function = TypeVar("Function", bound=Callable[..., object])


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the second that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    # torch 2.5 stores the result as a global named after the code, over the function itself.
    function.__code__ = function.__code__.replace(co_name=f"{function.__name__}_result")
    return function


def is_transforming() -> bool:
    """Whether this runs inside a transform of `torch.func`, such as `vmap` or `grad`."""
    return torch._C._are_functorch_transforms_active()


def is_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return torch.autograd.forward_ad._current_level >= 0


@constant_when_compiled  # Traced, torch 2.11 would answer True under `torch.compile` too.
def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which torch 2.5 lacks."""
    if hasattr(torch.compiler, "is_exporting"):
        return torch.compiler.is_exporting()
    if torch.compiler.is_compiling():  # There, only an export without Dynamo sets this.
        return True
    from torch._dynamo.symbolic_convert import tls

    return bool(getattr(getattr(tls, "current_tx", None), "export", False))


def is_last_backward() -> bool:
    """Whether the running backward pass frees its graph, so that saved tensors may be reused."""
    if torch.compiler.is_compiling():
        return False
    return not torch._C._autograd._get_current_graph_task_keep_graph()


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a forward or backward hook is registered on the module itself."""
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def recurrent_weights(module: torch.nn.RNNBase) -> list[Any]:
    """The tensors that PyTorch would run on, in its order. Weight dropout may set only these."""
    module._update_flat_weights()  # They may have been swapped, as by `functional_call`.
    return module._flat_weights


def has_global_hooks() -> bool:
    """Whether a hook is registered on all modules at once."""
    hooks = torch.nn.modules.module
    forward = hooks._global_forward_hooks or hooks._global_forward_pre_hooks
    return bool(forward or hooks._global_backward_hooks or hooks._global_backward_pre_hooks)
