"""The stand-in that a user's function is called on, and the recorder behind it."""

import operator
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np

from xscan.contract import Shape
from xscan.elements import errors, rules
from xscan.elements.program import Step, Type
from xscan.operators import dtypes

MAX_STEPS = 100_000

_DTYPES = {name: np.dtype(name) for name in dtypes.ALL if name != "bfloat16"}


class Recorder:
    """The steps of one function so far."""

    def __init__(self, arguments: int, captured: list[Any], doubles: bool) -> None:
        """Numbers and arrays from closures go into `captured`, which functions may share."""
        self.arguments, self.captured, self.doubles = arguments, captured, doubles
        self.steps: list[Step] = []
        self.operations = 0

    def add(self, step: Step) -> "Element":
        """Append a step, and return its result."""
        count = len(self.steps)
        if count >= MAX_STEPS:
            raise ValueError(
                f"the function takes more than {MAX_STEPS:,} steps, which is the limit"
            )
        self.steps.append(step)
        return Element(self, self.arguments + count, step[3])

    def adopt(self, x: Any) -> "Element":
        """Return an operand as an element of this function."""
        if isinstance(x, Element):
            if x.recorder is not self:
                raise TypeError("the function used an element that was kept from an earlier call")
            return x
        own: Type
        if isinstance(x, (np.generic, np.ndarray, list)):
            x, own = host_value(x)
        elif isinstance(x, float):
            own = (), "float"
        elif isinstance(x, int):
            own = (), "bool" if isinstance(x, bool) else "int"
        elif isinstance(x, complex):
            own = (), "complex"
        else:
            raise errors.not_an_operand(x)
        self.captured.append(x)
        return self.add(("captured", (), len(self.captured) - 1, own))


def apply(op: str, operands: Sequence[Any], options: Any = None) -> "Element":
    """Record a step. At least one operand is an element."""
    for x in operands:
        if isinstance(x, Element):
            recorder = x.recorder
    positions, types = [], []
    for x in operands:
        x = recorder.adopt(x)
        positions.append(x.position)
        types.append(x.type)
    (shape, dtype), options, operations = rules.outcome(op, tuple(types), options, recorder.doubles)
    recorder.operations += operations
    # New tuples: torch 2.11's Dynamo fails to compare those that it was given as constants.
    return recorder.add((op, tuple(positions), options, ((*shape,), dtype)))


def host_value(x: Any) -> tuple[Any, Type]:
    """Return a copy of a NumPy array, a NumPy scalar or a list, and its type."""
    array = np.array(x)
    return array, (array.shape, dtype_name(array.dtype))


def dtype_name(dtype: Any) -> str:
    """Name a dtype of any library."""
    if isinstance(dtype, np.dtype) and dtype.type in _NAMES:
        return _NAMES[dtype.type]
    name = str(dtype).rpartition(".")[2]
    name = name if name in dtypes.ALL else np.dtype(dtype).name
    if name not in dtypes.ALL:
        raise TypeError(f"dtype {name} is not supported: need bool, integers, floats or complex")
    return name


_NAMES = {dtype.type: name for name, dtype in _DTYPES.items()}


def _forward(op: str) -> Callable[["Element", Any], "Element"]:
    return lambda self, other: apply(op, (self, other))


def _both_ways(op: str) -> tuple[Callable[["Element", Any], "Element"], ...]:
    return _forward(op), lambda self, other: apply(op, (other, self))


def _unary(op: str, options: Any = None) -> Callable[["Element"], "Element"]:
    return lambda self: apply(op, (self,), options)


def _reduction(op: str) -> Callable[..., "Element"]:
    def reduce(self: "Element", axis: Any = None, *, keepdims: bool = False) -> "Element":
        axes = (
            tuple([_integer(each) for each in axis]) if isinstance(axis, tuple) else _integer(axis)
        )
        return apply(op, (self,), (axes, bool(keepdims)))

    return reduce


def _integer(value: Any) -> int | None:
    return None if value is None else operator.index(value)


class Element:
    """Stands for one element, a number or a small array, of which only the type is known."""

    __slots__ = ("position", "recorder", "type")

    def __init__(self, recorder: Recorder, position: int, type: Type) -> None:
        self.recorder, self.position, self.type = recorder, position, type

    def __repr__(self) -> str:
        return f"<xscan element of shape {self.type[0]} and dtype {self.type[1]}>"

    @property
    def shape(self) -> Shape:
        """The element's own axes."""
        return self.type[0]

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return len(self.type[0])

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return prod(self.type[0])

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, whichever library holds the arrays. bfloat16 has only its name."""
        return _DTYPES.get(self.type[1], self.type[1])

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__: Any = _forward("equal")
    __ne__: Any = _forward("not_equal")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("bitwise_invert")

    T, mT = property(_unary("permute", "T")), property(_unary("permute", "mT"))
    real, imag, conj = property(_unary("real")), property(_unary("imag")), _unary("conj")
    sum, max, min = _reduction("sum"), _reduction("max"), _reduction("min")

    def __pos__(self) -> "Element":
        return self

    def __divmod__(self, other: Any) -> tuple["Element", "Element"]:
        return self // other, self % other

    def astype(self, dtype: Any) -> "Element":
        """Cast."""
        return apply("astype", (self,), dtype_name(dtype))

    def __getitem__(self, key: Any) -> "Element":
        entries = key if isinstance(key, tuple) else (key,)
        return apply("index", (self,), tuple([_entry(each) for each in entries]))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(errors.NO_AXES)
        return self.shape[0]

    def __iter__(self) -> Iterator["Element"]:
        return iter([self[index] for index in range(self.__len__())])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("an element cannot be written to: build a new one with xscan.math.stack")

    def __bool__(self) -> NoReturn:
        raise TypeError(errors.NO_TRUTH)

    def __float__(self) -> NoReturn:
        raise TypeError(errors.NO_NUMBER)

    __int__ = __index__ = __complex__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(errors.NO_ARRAY)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._as_numpys(name, operands, options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return self._as_numpys(function.__name__, operands, options)

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise errors.foreign_function("torch", function.__name__)

    def _as_numpys(self, name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
        from xscan.elements.numpy_names import call

        return call(name, operands, options)


def _entry(each: Any) -> Any:
    """Return one entry of an index in a form that hashes."""
    if isinstance(each, slice):
        return _integer(each.start), _integer(each.stop), _integer(each.step)
    if each is None or each is Ellipsis:
        return each and "..."
    if isinstance(each, bool) or not isinstance(each, (int, np.integer)):
        raise TypeError(errors.NO_INDEX)
    return operator.index(each)
