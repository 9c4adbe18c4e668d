"""Types, and values whose operators append instructions to the function that they belong to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from xscan.operators import DType, dtypes

if TYPE_CHECKING:
    from xscan_numpy.ir.functions import Function

_ELEMENT = {name: f"i{8 * dtypes.ITEMSIZE[name]}" for name in (*dtypes.INTEGERS, *dtypes.HALVES)}
_ELEMENT |= {"bool": "i1", "float32": "float", "float64": "double"}
_ELEMENT |= {"pointer": "ptr", "half": "half"}


class Type(NamedTuple):
    """A scalar, or a vector if it has lanes. float16 and bfloat16 are held as their bits."""

    dtype: DType
    lanes: int = 0

    def __str__(self) -> str:
        """Return LLVM's spelling."""
        element = _ELEMENT[self.dtype]
        return f"<{self.lanes} x {element}>" if self.lanes else element

    @property
    def suffix(self) -> str:
        """The spelling in an intrinsic's name."""
        element = {"float32": "f32", "float64": "f64"}.get(self.dtype, _ELEMENT[self.dtype])
        return f"v{self.lanes}{element}" if self.lanes else element


BYTE, WORD, FLAG, POINTER = Type("uint8"), Type("int64"), Type("bool"), Type("pointer")
_ALIGNMENT = Type("int32")

Operand: TypeAlias = "Value | float"


def _binary(floats: str, signed: str, unsigned: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        left, right = self.function.alike(self, other)
        kind = left.dtype
        op = floats if kind in dtypes.FLOATS else signed if kind in dtypes.SIGNED else unsigned
        result = Type("bool", left.lanes) if "cmp" in signed else left.type
        return self.function.assign(result, f"{op or signed} {left}, {right.name}")

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Numbers take its type, and scalars spread over its lanes."""

    function: "Function"
    type: Type
    name: str

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__ = _binary("fsub", "sub")
    __truediv__ = _binary("fdiv", "sdiv", "udiv")
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")

    def __str__(self) -> str:
        """Return the spelling as an operand, with the type."""
        return f"{self.type} {self.name}"

    def __neg__(self) -> "Value":
        if self.dtype in dtypes.FLOATS:
            return self.function.assign(self.type, f"fneg {self}")
        return self * -1

    def __invert__(self) -> "Value":
        return self ^ -1

    @property
    def dtype(self) -> DType:
        """The type of a lane."""
        return self.type.dtype

    @property
    def lanes(self) -> int:
        """Zero for a scalar."""
        return self.type.lanes

    @property
    def known(self) -> int:
        """The value of a whole constant that is not negative, or else zero."""
        return int(self.name) if self.name.isdecimal() else 0

    def like(self, number: float) -> "Value":
        """Return a constant of the same type."""
        return self.function.constant(self.type, number)

    def convert(self, instruction: str, dtype: DType) -> "Value":
        """Apply one of LLVM's conversions."""
        result = Type(dtype, self.lanes)
        return self.function.assign(result, f"{instruction} {self} to {result}")

    def view(self, dtype: DType) -> "Value":
        """Return the same bits as another type."""
        return self.convert("bitcast", dtype)

    def where(self, chosen: Operand, otherwise: Operand) -> "Value":
        """Choose by this condition."""
        first, second = self.function.alike(chosen, otherwise, lanes=self.lanes)
        return self.function.assign(first.type, f"select {self}, {first}, {second}")

    def at_most(self, bound: Operand) -> "Value":
        """Clamp from above. NaN stays."""
        return (self > bound).where(bound, self)

    def at_least(self, bound: Operand) -> "Value":
        """Clamp from below. NaN stays."""
        return (self < bound).where(bound, self)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """Call an elementwise intrinsic, such as `fabs` or `fma`."""
        operands = self.function.alike(self, *others)
        result = operands[0].type
        return self.function.external(f"llvm.{name}.{result.suffix}", result, *operands)

    def spread(self, lanes: int) -> "Value":
        """Repeat a scalar in every lane. A vector stays as it is."""
        if self.lanes or not lanes:
            return self
        single = self.function.constant(Type(self.dtype, 1), 0)
        return single.with_lane(0, self).shuffle([0] * lanes)

    def any(self) -> "Value":
        """Return whether any lane of a mask is set."""
        return self.function.external(f"llvm.vector.reduce.or.{self.type.suffix}", FLAG, self)

    def lane(self, number: "Value | int") -> "Value":
        """Return one lane as a scalar."""
        index = self.function.word(number)
        return self.function.assign(Type(self.dtype), f"extractelement {self}, {index}")

    def with_lane(self, number: "Value | int", scalar: "Value") -> "Value":
        """Replace one lane."""
        index = self.function.word(number)
        return self.function.assign(self.type, f"insertelement {self}, {scalar}, {index}")

    def shuffle(self, picks: Iterable[int], other: "Value | None" = None) -> "Value":
        """Pick lanes by number. Those of `other` follow this vector's."""
        order = self.function.vector("int32", picks)
        result = Type(self.dtype, order.lanes)
        return self.function.assign(result, f"shufflevector {self}, {other or self}, {order}")

    def offset(self, count: "Value | int", element: Type) -> "Value":
        """Move a pointer by some elements."""
        index = self.function.word(count)
        return self.function.assign(POINTER, f"getelementptr {element}, {self}, {index}")

    def load(self, kind: Type, invariant: bool = False) -> "Value":
        """Read through a pointer, however it is aligned. What is `invariant` is never spilled."""
        promise = ", !invariant.load !{}" if invariant else ""
        return self.function.assign(kind, f"load {kind}, {self}, align 1{promise}")

    def store(self, value: "Value") -> None:
        """Write through a pointer, however it is aligned."""
        self.function.emit(f"store {value}, {self}, align 1")

    def load_masked(self, kind: Type, mask: "Value") -> "Value":
        """Read some lanes. The others are zero, and their memory need not exist."""
        f, name = self.function, f"llvm.masked.load.{kind.suffix}.p0"
        return f.external(name, kind, self, f.constant(_ALIGNMENT, 1), mask, f.constant(kind, 0))

    def store_masked(self, value: "Value", mask: "Value") -> None:
        """Write some lanes."""
        f, name = self.function, f"llvm.masked.store.{value.type.suffix}.p0"
        f.external(name, None, value, self, f.constant(_ALIGNMENT, 1), mask)


def mad(a: Value, b: Operand, c: Operand) -> Value:
    """Return a * b + c, fused where the processor can."""
    return a.intrinsic("fmuladd", b, c)


class Variable:
    """Some values that can be assigned to, together. They end up in registers."""

    def __init__(self, *initial: Value) -> None:
        self._slots = [(value.function.stack(value.type), value.type) for value in initial]
        self.set(*initial)

    def get(self) -> list[Value]:
        """Return the values."""
        return [slot.load(kind) for slot, kind in self._slots]

    def set(self, *values: Value) -> None:
        """Replace the values."""
        for (slot, _), value in zip(self._slots, values, strict=True):
            slot.store(value)
