"""Scans, reductions and maps with functions that the user writes."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

from xscan.frontend.annotations import AnyArray, Axes, Operand
from xscan.frontend.arguments import plain_axis
from xscan.frontend.groups import By, Groups, cuts_of
from xscan.functions.users import Request, evaluate

NestT = TypeVar("NestT", bound=AnyArray | tuple[Any, ...] | dict[Any, Any])
Unary: TypeAlias = Callable[[Any], Any]
Binary: TypeAlias = Callable[[Any, Any], Any]


class _Options(TypedDict, total=False):
    identity: Any
    element_ndim: Any
    out: Any


class _ScanOptions(_Options, total=False):
    axis: int | None
    exclusive: bool
    reverse: bool
    initial: Any
    segment_ids: Operand
    by: Groups | None
    reset: Operand
    include_initial: bool


class _ReduceOptions(_Options, total=False):
    axis: Axes
    keepdims: bool
    by: By | None


@overload
def associative_scan(fn: Binary, xs: NestT, /, **options: Unpack[_ScanOptions]) -> NestT: ...
@overload
def associative_scan(
    fn: Binary,
    xs: Any,
    /,
    *,
    lift: Unary | None = None,
    finish: Unary | None = None,
    **options: Unpack[_ScanOptions],
) -> Any: ...
def associative_scan(
    fn: Binary,
    xs: Any,
    /,
    *,
    axis: int | None = None,
    identity: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    element_ndim: Any = 0,
    lift: Unary | None = None,
    finish: Unary | None = None,
    include_initial: bool = False,
    out: Any = None,
) -> Any:
    """Scan with any associative operator, compiled into the same kernels as the built-in ones.

    A state of more than 128 numbers, or more than 16,384 operations, runs on `portable` instead.

    Args:
        fn: Takes the states `(earlier, later)`, in the direction of the scan, and returns their
            combination. It need not commute. It is called once, on stand-ins for single elements,
            and may use Python's operators, indexing, `xscan.math` and NumPy's functions of the
            same meaning. Types follow NumPy 2.
        xs: An array, or a nest of tuples, named tuples and dicts of arrays. Their leading axes
            broadcast together, and their dtypes may differ.
        axis: Counts among the leading axes. May be left out if there is only one.
        identity: A state, needed only for an output with nothing before it: the first with
            `exclusive` or `include_initial` and no `initial`, and with `exclusive` a group's or
            a segment's.
        exclusive: Leave each element out of its own result.
        reverse: Scan from the end.
        initial: The state that is carried in. See `cumulative_sum`.
        segment_ids: As for `cumulative_sum`.
        by: As for `cumulative_sum`.
        reset: As for `cumulative_sum`.
        element_ndim: How many trailing axes make one element: an int, or a nest of them like `xs`.
        lift: From an element of `xs` to a state, of any structure. By default they are the same.
        finish: From a state to an element of the output, likewise.
        include_initial: Start with the output of no elements, so that the axis is one longer.
        out: The arrays to write, in the structure of the result. They may overlap `xs`.

    Returns:
        The structure and the dtypes of what `finish` returns: by default, of `xs`.

    Examples:
        >>> xscan.associative_scan(xscan.math.fmax, np.array([1, np.nan, 3, 2]))
        array([1., 1., 3., 3.])

        Powers of a matrix:

        >>> steps = np.broadcast_to([[1, 1], [1, 0]], (6, 2, 2))
        >>> xscan.associative_scan(lambda a, b: a @ b, steps, element_ndim=2)[:, 0, 0]
        array([ 1,  2,  3,  5,  8, 13])

        A running mean, in one pass:

        >>> xscan.associative_scan(
        ...     lambda a, b: (a[0] + b[0], a[1] + b[1]),
        ...     np.array([2.0, 4.0, 9.0]),
        ...     lift=lambda x: (x, 1),
        ...     finish=lambda state: state[0] / state[1],
        ... )
        array([2., 3., 5.])
    """
    index, cuts = cuts_of(by, reset, segment_ids)
    options = plain_axis(axis), None, bool(include_initial), bool(exclusive), bool(reverse)
    request = Request(xs, element_ndim, lift, fn, finish, out, identity, initial, index)
    return evaluate("associative_scan", request, (options, cuts))


@overload
def associative_reduce(fn: Binary, xs: NestT, /, **options: Unpack[_ReduceOptions]) -> NestT: ...
@overload
def associative_reduce(
    fn: Binary,
    xs: Any,
    /,
    *,
    lift: Unary | None = None,
    finish: Unary | None = None,
    **options: Unpack[_ReduceOptions],
) -> Any: ...
def associative_reduce(
    fn: Binary,
    xs: Any,
    /,
    *,
    axis: Axes = None,
    identity: Any = None,
    keepdims: bool = False,
    by: By | None = None,
    element_ndim: Any = 0,
    lift: Unary | None = None,
    finish: Unary | None = None,
    out: Any = None,
) -> Any:
    """Reduce with any associative operator, in index order.

    Args:
        fn: As for `associative_scan`.
        xs: As for `associative_scan`.
        axis: One of the leading axes, a tuple of them, or `None` for all of them. Several are read
            in row-major order.
        identity: The state of no elements, needed only if there are none, or with `Offsets` or
            `Labels`, whose groups may be empty.
        keepdims: Keep the reduced axes, with length one.
        by: As for `sum`.
        element_ndim: As for `associative_scan`.
        lift: As for `associative_scan`.
        finish: As for `associative_scan`.
        out: As for `associative_scan`.

    Returns:
        The structure and the dtypes of what `finish` returns: by default, of `xs`.

    Examples:
        A dot product that stores no products:

        >>> x, y = np.array([1.0, 2.0]), np.array([3.0, 4.0])
        >>> float(xscan.associative_reduce(np.add, (x, y), lift=lambda pair: pair[0] * pair[1]))
        11.0
    """
    index, cuts = cuts_of(by)
    options = plain_axis(axis), None, bool(keepdims)
    request = Request(xs, element_ndim, lift, fn, finish, out, identity, None, index)
    return evaluate("associative_reduce", request, (options, cuts))


def map(fn: Callable[..., Any], /, *xs: Any, element_ndim: Any = 0, out: Any = None) -> Any:
    """Apply a function to each element, in one kernel.

    Args:
        fn: Takes an element of each argument, and returns an element or a nest of them. It may do
            what the operator of `associative_scan` may.
        *xs: Arrays, or nests of them, whose leading axes broadcast together. A number among them
            reaches `fn` as it is.
        element_ndim: How many trailing axes make one element: an int, or a tuple with an int or a
            nest of them for each argument.
        out: The arrays to write, in the structure of the result. They may overlap `xs`.

    Returns:
        The structure and the dtypes of what `fn` returns.

    Examples:
        >>> xscan.map(lambda x, y: x * y + 1, np.array([[1], [2]]), np.array([3, 4]))
        array([[4, 5],
               [7, 9]])
        >>> matrices = np.array([[[2.0, 0.0], [0.0, 4.0]], [[0.0, 1.0], [1.0, 0.0]]])
        >>> xscan.map(xscan.math.solve, matrices, np.array([2.0, 8.0]), element_ndim=(2, 1))
        array([[1., 2.],
               [8., 2.]])
    """
    if len(xs) == 1 and not (isinstance(element_ndim, (tuple, list)) and len(element_ndim) == 1):
        element_ndim = (element_ndim,)
    return evaluate("map", Request(xs, element_ndim, None, fn, None, out, is_map=True), ((), ()))
