"""Numba's pipeline without its last steps, for functions that are only ever inlined.

Optimising and assembling a helper on its own would take as long as compiling the kernel.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unassembled(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _Unassembled(context.codegen(), function.__qualname__)
        # Callers find the code by its entry point, which can be any built-in method of its own.
        result = super().compile_extra(function)._replace(entry_point=object().__dir__)
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result
