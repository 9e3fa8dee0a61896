"""Numba's compiler without the work that a kernel never needs.

Numba optimises every function and turns it into machine code, and then does both again inside each
caller. Here that happens once, in the kernel that Python calls. Like internals.py this rests on
private names, and its tests fail if Numba changes one.
"""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

_Options = dict[str, Any]
_ALWAYS = {"nopython": True, "no_cfunc_wrapper": True}


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """This early round need only tidy up: the kernel as a whole is optimised in full later."""
        codegen = self.codegen  # It is shared, but Numba compiles one function at a time.
        codegen._function_pass_manager = partial(codegen._function_pass_manager, opt=1)
        try:
            super()._optimize_functions(module)
        finally:
            del codegen._function_pass_manager


class _PartLibrary(_Library):
    """LLVM code that is only ever linked into its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    """Leaves alone the wrapper that unpacks Python's arguments: it is long, and has no loop."""

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        if module.name != "wrapper":
            super()._optimize_functions(module)


class _PartCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context, name = self.state.targetctx, function.__qualname__
        self.state.library = _PartLibrary(context.codegen(), name)
        self.state.flags.no_compile = True

        def refuse(*_: Any) -> None:
            raise TypeError(f"only a kernel can call {name}")

        result = super().compile_extra(function)._replace(entry_point=refuse)
        context.insert_user_function(refuse, result.fndesc, [result.library])
        return result


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes so many objects that the collector would search the heap again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class Part(CPUDispatcher):
    """`numba.njit` for a function that only compiled code calls."""

    def __init__(
        self, function: Callable[..., Any], local_types: _Options, options: _Options
    ) -> None:
        options = options | _ALWAYS | {"no_cpython_wrapper": True}
        super().__init__(function, local_types, options, pipeline_class=_PartCompiler)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


class Kernel(CPUDispatcher):
    """`numba.njit` for a function that Python calls. Compiled callers get a `Part` in its place."""

    def __init__(
        self, function: Callable[..., Any], local_types: _Options, options: _Options
    ) -> None:
        self._part = Part(function, local_types, options)
        super().__init__(function, local_types, options | _ALWAYS, pipeline_class=_KernelCompiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._part)
