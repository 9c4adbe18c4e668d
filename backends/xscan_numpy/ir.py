"""A small writer of LLVM IR: typed scalars and vectors with Python's operators, and control flow.

Kernels spell out their vectors instead of hoping for a vectoriser. LLVM splits a vector that is
wider than the processor's, so the same kernel serves any target.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xscan.operators import DType, dtypes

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


WORD, FLAG, POINTER = Type("int64"), Type("bool"), Type("pointer")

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

    def load(self, kind: Type) -> "Value":
        """Read through a pointer, however it is aligned."""
        return self.function.assign(kind, f"load {kind}, {self}, align 1")

    def store(self, value: "Value") -> None:
        """Write through a pointer, however it is aligned."""
        self.function.emit(f"store {value}, {self}, align 1")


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


class Module:
    """The functions of one kernel. `str` gives its source."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.results: dict[str, list[Type]] = {}

    def __str__(self) -> str:
        """Return the IR."""
        return "\n".join(self.texts.values())


class Function:
    """A function that is being written."""

    def __init__(self, module: Module, parameters: Iterable[Type]) -> None:
        self.module = module
        self.parameters = [Value(self, kind, f"%p{i}") for i, kind in enumerate(parameters)]
        self._frame: list[str] = []
        self._body: list[str] = []
        self._names = 0

    def close(self, name: str, results: Sequence[Value] = (), inlining: str = "") -> None:
        """Return `results`, and add the function to its module. With `inlining` it is private."""
        kinds = self.module.results[name] = [result.type for result in results]
        record, packed = _record(kinds), "poison"
        for number, result in enumerate(results):
            packed = self.assign(WORD, f"insertvalue {record} {packed}, {result}, {number}").name
        self.emit(f"ret {record} {packed}" if results else "ret void")
        linkage = "internal fastcc " if inlining else ""
        parameters = ", ".join(map(str, self.parameters))
        header = f"define {linkage}{record} @{name}({parameters}) nounwind {inlining} {{"
        self.module.texts[name] = "\n".join([header, *self._frame, *self._body, "}\n"])

    def call(
        self, name: str, body: Callable[..., Sequence[Value]], *arguments: Value, inline: bool
    ) -> list[Value]:
        """Call a private function, which `body(function, *parameters)` writes at its first use."""
        if name not in self.module.results:
            callee = Function(self.module, [argument.type for argument in arguments])
            results = body(callee, *callee.parameters)
            callee.close(name, results, "alwaysinline" if inline else "noinline")
        kinds = self.module.results[name]
        record = _record(kinds)
        call = f"call fastcc {record} @{name}({', '.join(map(str, arguments))})"
        if not kinds:
            self.emit(call)
            return []
        packed = f"{record} {self.assign(WORD, call).name}"
        return [self.assign(kind, f"extractvalue {packed}, {i}") for i, kind in enumerate(kinds)]

    def external(self, name: str, result: Type | None, *arguments: Value) -> Value:
        """Call an intrinsic or a function of the C library."""
        callee, kinds = f"{result or 'void'} @{name}", (str(a.type) for a in arguments)
        self.module.texts[name] = f"declare {callee}({', '.join(kinds)})\n"
        call = f"call {callee}({', '.join(map(str, arguments))})"
        if result is None:
            self.emit(call)
            return Value(self, WORD, "poison")
        return self.assign(result, call)

    def emit(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self._body.append(f"  {instruction}")

    def assign(self, kind: Type, instruction: str) -> Value:
        """Append an instruction, and return its result."""
        name = f"%{self._fresh('v')}"
        self._body.append(f"  {name} = {instruction}")
        return Value(self, kind, name)

    def stack(self, kind: Type, count: int = 1) -> Value:
        """Return a pointer to memory that lasts for the call."""
        name = f"%{self._fresh('s')}"
        self._frame.append(f"  {name} = alloca {kind}, i32 {count}")
        return Value(self, POINTER, name)

    def constant(self, kind: Type, number: float) -> Value:
        """Return a number, in every lane."""
        text = _literal(kind.dtype, number)
        return Value(self, kind, f"splat ({Type(kind.dtype)} {text})" if kind.lanes else text)

    def vector(self, dtype: DType, numbers: Iterable[float]) -> Value:
        """Return a constant with a number for each lane."""
        lanes = [f"{_ELEMENT[dtype]} {_literal(dtype, number)}" for number in numbers]
        return Value(self, Type(dtype, len(lanes)), f"<{', '.join(lanes)}>")

    def word(self, number: Value | int) -> Value:
        """Return an index as a value."""
        return number if isinstance(number, Value) else self.constant(WORD, number)

    def alike(self, *operands: Operand, lanes: int = 0) -> list[Value]:
        """Bring values of one dtype, and numbers, to one type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        kind = Type(values[0].dtype, max(lanes, *(value.lanes for value in values)))
        return [
            each.spread(kind.lanes) if isinstance(each, Value) else self.constant(kind, each)
            for each in operands
        ]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body only if a scalar condition holds."""
        body, after = self._fresh("then"), self._fresh("after")
        self.emit(f"br {condition}, label %{body}, label %{after}")
        self._body.append(f"{body}:")
        yield
        self._enter(after)

    def either(
        self,
        condition: Value,
        usual: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """Run one of two branches, and return its values. The code favours the first."""
        labels, after = (self._fresh("usual"), self._fresh("otherwise")), self._fresh("after")
        weights = '!prof !{!"branch_weights", i32 64, i32 1}'
        self.emit(f"br {condition}, label %{labels[0]}, label %{labels[1]}, {weights}")
        self._body.append(f"{labels[0]}:")
        results = Variable(*usual())
        self.emit(f"br label %{after}")
        self._body.append(f"{labels[1]}:")
        results.set(*otherwise())
        self._enter(after)
        return results.get()

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Run the body for each index of a rising range."""
        counter, top = Variable(self.word(start)), self._fresh("loop")
        with self.when(self.word(start) < stop):
            self._enter(top)
            (index,) = counter.get()
            yield index
            following, after = index + step, self._fresh("after")
            counter.set(following)
            self.emit(f"br {following < stop}, label %{top}, label %{after}")
            self._body.append(f"{after}:")

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self._body.append(f"{label}:")

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"


def _record(kinds: Sequence[Type]) -> str:
    return f"{{{', '.join(map(str, kinds))}}}" if kinds else "void"


def _literal(dtype: DType, number: float) -> str:
    if dtype == "float32":
        (number,) = struct.unpack("f", struct.pack("f", number))
    if dtype in ("float32", "float64"):
        return f"0x{struct.pack('>d', number).hex()}"
    bits = 1 if dtype == "bool" else 8 * dtypes.ITEMSIZE[dtype]
    half = 1 << bits - 1
    return str((int(number) + half) % (2 * half) - half)
