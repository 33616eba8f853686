"""Numba's compiler, spared the work that our kernels do not need."""

import gc
from typing import Any

from numba.core import ir, ir_utils, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typed_passes import NativeLowering, NopythonRewrites, NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes

from gpustat._backend.jit.lowering import LeanLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLowering(NativeLowering):  # type: ignore[misc]
    _name = "gpustat_lowering"
    lowering_class = LeanLower


@register_pass(mutates_CFG=False, analysis_only=False)
class _WidenFirstValues(FunctionPass):  # type: ignore[misc]
    """Type the 0 of `count = 0` as any integer where it meets the variable's later values.

    Inference would otherwise compile each helper that takes `count` once more, for a literal 0.
    """

    _name = "gpustat_widen_first_values"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        function._definitions = ir_utils.build_definitions(function.blocks)
        for phi in [phi for block in function.blocks.values() for phi in block.find_exprs("phi")]:
            for position, incoming in enumerate(phi.incoming_values):
                value = ir_utils.guard(ir_utils.find_const, function, incoming)
                if isinstance(value, int) and len(phi.incoming_values) > 1:
                    block = function.blocks[phi.incoming_blocks[position]]
                    widened = phi.incoming_values[position] = block.scope.make_temp(phi.loc)
                    constant = ir.Const(value, phi.loc, use_literal_type=False)
                    block.insert_before_terminator(ir.Assign(constant, widened, phi.loc))
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


_signatures: dict[Any, Any] = {}


class _RememberingTyper:
    """A typing context that resolves each call once. Inference asks again in every round."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        key = function, tuple(args)
        if keywords or isinstance(function, types.Dispatcher) or key not in _signatures:
            signature = self._context.resolve_function_type(function, args, keywords)
            if keywords or signature is None:
                return signature
            _signatures[key] = signature
        return _signatures[key]


class KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """Searching the compiler's millions of objects for cycles would add a tenth to its time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _RememberingTyper(self.state.typingctx)
        has_closures = any(hasattr(c, "co_code") for c in self.state.func_id.code.co_consts)
        # Only array expressions gain from the rewrites, and kernels have loops in their place.
        skipped = [NopythonRewrites] if has_closures else [NopythonRewrites, InlineClosureLikes]
        pipeline = PassManager("nopython")
        for step, purpose in DefaultPassBuilder.define_nopython_pipeline(self.state).passes:
            if step is NopythonTypeInference:
                pipeline.add_pass(_WidenFirstValues)
            if step not in skipped:
                pipeline.add_pass(_LeanLowering if step is NativeLowering else step, purpose)
        pipeline.finalize()
        return [pipeline]


class _Unassembled(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(KernelCompiler):
    """For functions that are only ever inlined.

    Optimising and assembling a helper on its own would take as long as compiling the kernel.
    """

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _Unassembled(context.codegen(), function.__qualname__)
        # Callers find the code by its entry point, which can be any built-in method of its own.
        result = super().compile_extra(function)._replace(entry_point=object().__dir__)
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result
