"""Lowers Numba's typed code to a fraction of the LLVM IR that Numba itself would write.

Numba keeps each variable in memory, and counts references whenever one is assigned. For kernels
that pass tuples of arrays to small helpers, that is four fifths of the IR, and writing it and
optimising it away is most of the time that compiling takes.
"""

import operator
from collections import defaultdict
from functools import cache
from typing import Any

from llvmlite import ir as llvm
from numba.core import analysis, ir, lowering, types
from numba.core.datamodel import default_manager

from gpustat._backend.simd.vector import Vec

_VIEWS = ("getattr", "getitem", "static_getitem", "exhaust_iter")


@cache
def _holds_references(kind: Any) -> bool:
    return default_manager[kind].contains_nrt_meminfo()


class _FoldingBuilder(llvm.IRBuilder):  # type: ignore[misc]
    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        """A member that was inserted in this function is used as it is."""
        path = list(index) if isinstance(index, tuple | list) else [index]
        while isinstance(whole, llvm.InsertValue) and len(whole.indices) == 1:
            if whole.indices[0] != path[0]:
                whole = whole.aggregate
            elif path := path[1:]:
                whole = whole.value
            else:
                return whole.value
        return super().extract_value(whole, path, name)


class LeanLower(lowering.Lower):  # type: ignore[misc]
    """A *borrowed* variable is an argument or a view of one, which the caller keeps alive.

    One that owns no reference and is assigned once, before all its uses, is a plain LLVM value.
    """

    def init(self) -> None:
        super().init()
        self.graph = analysis.compute_cfg_from_blocks(self.func_ir.blocks)
        self.assignments: dict[str, list[tuple[int, Any]]] = defaultdict(list)
        for label, block in self.blocks.items():
            for statement in block.find_insts(ir.Assign):
                self.assignments[statement.target.name].append((label, statement.value))
        self.uncounted = self._find_uncounted()
        self.values: dict[str, Any] = dict.fromkeys(self._find_plain_values())

    def _find_uncounted(self) -> set[str]:
        """The variables that are borrowed, or whose type holds no reference."""
        names = set(self.assignments)
        counted = {name for name in names if _holds_references(self.typeof(name))}
        while owners := {
            name
            for name in counted & names
            if not all(self._borrows(value, names) for _, value in self.assignments[name])
        }:
            names -= owners
        return names

    def _borrows(self, value: Any, uncounted: set[str]) -> bool:
        if isinstance(value, ir.Var):
            return value.name in uncounted
        if not isinstance(value, ir.Expr):
            return isinstance(value, ir.Arg)
        if value.op == "build_tuple":
            return all(item.name in uncounted for item in value.items)
        if value.op not in _VIEWS or value.value.name not in uncounted:
            return False
        whole = self.typeof(value.value.name)
        if isinstance(whole, types.Array) and value.op.endswith("getitem"):
            signature = self.fndesc.calltypes[value]  # A field of records has none.
            index = signature and signature.args[1]
            parts = index if isinstance(index, types.BaseTuple) else [index]
            return all(isinstance(part, types.Integer | types.SliceType) for part in parts)
        return isinstance(whole, types.BaseTuple)

    def _find_plain_values(self) -> set[str]:
        names = {name for name in self.uncounted if len(self.assignments[name]) == 1}
        dominators = self.graph.dominators()
        # These are the uses that come before any assignment in their block.
        for label, used in analysis.compute_use_defs(self.func_ir.blocks).usemap.items():
            earlier = dominators.get(label, set()) - {label}
            names -= {name for name in used & names if self.assignments[name][0][0] not in earlier}
        return names - analysis.must_use_alloca(self.func_ir.blocks)

    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        if not descriptor.inline and any(isinstance(t, Vec) for t in descriptor.typemap.values()):
            # With a frame pointer LLVM aligns the stack, so that no spilled vector straddles two
            # cache lines. llvmlite checks for the attributes that it knows, and this is not one.
            set.add(self.function.attributes, '"frame-pointer"="all"')
        self.builder = _FoldingBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def lower_function_body(self) -> Any:
        """A value must exist before its uses, so each block comes after those that dominate it."""
        self.blkmap = {
            label: self.function.append_basic_block(f"B{label}") for label in self.blocks
        }
        self.pre_lower()
        entry, dominators = self.builder.basic_block, self.graph.dominators()
        for label in sorted(self.blocks, key=lambda label: len(dominators.get(label, self.blocks))):
            self.builder.position_at_end(self.blkmap[label])
            self.lower_block(self.blocks[label])
        self.post_lower()
        return entry

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        is_borrowed = statement.target.name in self.uncounted and _holds_references(kind)
        counts = self.context.enable_nrt  # The context is this function's own copy.
        self.context.enable_nrt = counts and not is_borrowed
        value = super().lower_assign(kind, statement)
        self.context.enable_nrt = counts
        return value

    def lower_binop(self, kind: Any, expression: Any, function: Any) -> Any:
        """Numba tries three forms with constant operands first, of which only a power has any."""
        signature = self.fndesc.calltypes[expression]
        is_plain = all(isinstance(operand, types.Number | Vec) for operand in signature.args)
        if not is_plain or function in (operator.pow, operator.ipow):
            return super().lower_binop(kind, expression, function)
        operands = map(self._cast_var, (expression.lhs, expression.rhs), signature.args)
        value = self.context.get_function(function, signature)(self.builder, tuple(operands))
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def loadvar(self, name: str) -> Any:
        return self.values[name] if name in self.values else super().loadvar(name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self.values:
            self.values[name] = value
        elif name in self.uncounted and name not in self._singly_assigned_vars:
            self.builder.store(value, self.getvar(name))
        else:
            super().storevar(value, name, argidx)

    def delvar(self, name: str) -> None:
        if name not in self.uncounted:
            super().delvar(name)

    def incref(self, kind: Any, value: Any) -> None:
        if _holds_references(kind):
            super().incref(kind, value)
