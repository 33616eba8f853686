"""Matrices inside kernels. NumPy's `reshape` and `dot` do the same, but take seconds to compile."""

from typing import Any

from numba.core import cgutils, types
from numba.np import arrayobj, linalg

from gpustat._backend.simd.vector import primitive


@primitive
def matrix_at(_: Any, array: Any, offset: Any, rows: Any, columns: Any) -> Any:
    """A view of a C-contiguous argument of the kernel, from a flat offset, which is not checked."""
    kind = array.copy(ndim=2)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        view, size = context.make_array(kind)(context, builder), whole.itemsize
        if context.enable_boundscheck:
            end = builder.add(args[1], builder.mul(*args[2:]))
            cgutils.do_boundscheck(context, builder, end, builder.add(whole.nitems, size.type(1)))
        data, strides = builder.gep(whole.data, [args[1]]), [builder.mul(args[3], size), size]
        arrayobj.populate_array(view, data, list(args[2:]), strides, size, meminfo=None)
        return view._getvalue()

    if array.layout == "C":
        return kind(array, types.intp, types.intp, types.intp), lower


@primitive
def blas_product(_: Any, a: Any, b: Any, product: Any) -> Any:
    """product = a @ b, for contiguous matrices that are not empty."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        left, right, out = (
            (kind, cgutils.unpack_tuple(builder, array.shape), array.data)
            for kind, value in zip(signature.args, args, strict=True)
            for array in [context.make_array(kind)(context, builder, value)]
        )
        is_vector = builder.icmp_signed("==", right[1][1], cgutils.intp_t(1))
        with builder.if_else(is_vector) as (vector, matrix):
            with vector:
                linalg.call_xxgemv(context, builder, a.layout == "C", *left, right[2], out[2])
            with matrix:
                linalg.call_xxgemm(context, builder, *left, *right, *out)

    if a.layout in "CF" and b.layout in "CF" and product.layout == "C":
        return types.none(a, b, product), lower
