"""Modules and functions: calls, constants and control flow."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from xscan.operators import DType, dtypes
from xscan_numpy.ir.values import POINTER, WORD, Operand, Type, Value, Variable

Results = Sequence[Value] | None


class Module:
    """The functions of one kernel. `str` gives its source."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.results: dict[str, list[Type]] = {}
        self.libraries: dict[str, str] = {}
        """The source of each function that is compiled apart, and linked in."""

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
        self, name: str, body: Callable[..., Results], *arguments: Value, inline: bool
    ) -> list[Value]:
        """Call a private function, which `body(function, *parameters)` writes at its first use."""
        if name not in self.module.results:
            callee = Function(self.module, [argument.type for argument in arguments])
            results = body(callee, *callee.parameters) or ()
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
        self._frame.append(f"  {name} = alloca [{count} x {kind}]")
        return Value(self, POINTER, name)

    def constant(self, kind: Type, number: float) -> Value:
        """Return a number, in every lane."""
        text = _literal(kind.dtype, number)
        return Value(self, kind, f"splat ({Type(kind.dtype)} {text})" if kind.lanes else text)

    def vector(self, dtype: DType, numbers: Iterable[float]) -> Value:
        """Return a constant with a number for each lane."""
        lanes = [f"{Type(dtype)} {_literal(dtype, number)}" for number in numbers]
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
        self, condition: Value, usual: Callable[[], Results], otherwise: Callable[[], Results]
    ) -> list[Value]:
        """Run one of two branches, and return its values. The code favours the first."""
        labels, after = (self._fresh("usual"), self._fresh("otherwise")), self._fresh("after")
        weights = '!prof !{!"branch_weights", i32 64, i32 1}'
        self.emit(f"br {condition}, label %{labels[0]}, label %{labels[1]}, {weights}")
        self._body.append(f"{labels[0]}:")
        results = Variable(*usual() or ())
        self.emit(f"br label %{after}")
        self._body.append(f"{labels[1]}:")
        results.set(*otherwise() or ())
        self._enter(after)
        return results.get()

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int | Variable, step: Value | int = 1
    ) -> Iterator[Value]:
        """Run the body for each index of a rising range. The body may lower a variable `stop`."""

        def is_before_stop(index: Value) -> Value:
            return index < (stop.get()[0] if isinstance(stop, Variable) else stop)

        counter, top = Variable(self.word(start)), self._fresh("loop")
        with self.when(is_before_stop(self.word(start))):
            self._enter(top)
            (index,) = counter.get()
            yield index
            following, after = index + step, self._fresh("after")
            counter.set(following)
            self.emit(f"br {is_before_stop(following)}, label %{top}, label %{after}")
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
