"""A number for each of several starts, on which the processor does its arithmetic at once.

A recursion must take its steps in turn, and has too few classes for a loop over them to vectorise.
So it is written for plain numbers, and is also compiled for *packs* of them.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.base import BaseContext
from numba.core.typeconv import Conversion
from numba.core.typing import Signature

from frmpy.compiled.layouts import PACK_SIZE

_VECTOR = ir.VectorType(ir.DoubleType(), PACK_SIZE)


class Pack(types.Type):
    """numba's type for a pack. A plain number converts to one, by being repeated."""

    def can_convert_from(self, _: object, other: types.Type) -> Conversion | None:
        return Conversion.safe if other == types.float64 else None


_PACK = Pack("pack")
extending.register_model(Pack)(partial(extending.models.PrimitiveModel, be_type=_VECTOR))


@extending.lower_cast(types.float64, Pack)
def _repeat(_: object, builder: ir.IRBuilder, __: object, ___: object, number: ir.Value) -> Any:
    pack = _VECTOR(ir.Undefined)
    for place in range(PACK_SIZE):
        pack = builder.insert_element(pack, number, ir.IntType(32)(place))
    return pack


def _signature(left: types.Type, right: types.Type) -> Signature | None:
    return _PACK(_PACK, _PACK) if _PACK in (left, right) else None


def _emit(name: str, _: object, builder: ir.IRBuilder, __: object, operands: list[ir.Value]) -> Any:
    return getattr(builder, name)(*operands)


for _operator in (operator.add, operator.iadd, operator.mul, operator.imul, operator.truediv):
    extending.type_callable(_operator)(lambda _: _signature)
for _operator, _name in (operator.add, "fadd"), (operator.mul, "fmul"), (operator.truediv, "fdiv"):
    extending.lower_builtin(_operator, Pack, Pack)(partial(_emit, _name))


@extending.intrinsic
def numbers(_: object, array: types.Array) -> tuple[Signature, Callable[..., object]]:
    """View an array of `PACK` records as one of packs. One of plain numbers stays as it is."""
    is_plain = array.dtype == types.float64
    viewed = array if is_plain else types.Array(_PACK, array.ndim, "C", aligned=False)

    def view(context: BaseContext, builder: ir.IRBuilder, _: object, given: list[ir.Value]) -> Any:
        old = context.make_array(array)(context, builder, given[0])
        new = context.make_array(viewed)(context, builder)
        new.shape, new.strides, new.itemsize = old.shape, old.strides, old.itemsize
        new.data = builder.bitcast(old.data, new.data.type)
        return new._getvalue()  # noqa: SLF001

    return viewed(array), view
