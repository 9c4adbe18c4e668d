"""What to tell someone whose function does something that cannot be recorded."""

import re
import traceback

NO_TRUTH = (
    "the function is recorded once for all elements, so `if`, `and`, `or`, `not`, `min` and `max` "
    "cannot look at a value: use xscan.math.where(condition, x, y), `&`, `|`, `~`, "
    "xscan.math.minimum and xscan.math.maximum"
)
NO_NUMBER = (
    "an element has no value while the function is recorded, so it is not a Python number or an "
    "index: compute with xscan.math, choose with xscan.math.where, and look tables up beforehand"
)
NO_ARRAY = (
    "an element is not an array: compute with the functions of xscan.math, such as xscan.math.sum "
    "over its axes, and join elements with xscan.math.stack"
)
NO_AXES = (
    "a single number was indexed or unpacked: to work on several arrays together pass them as a "
    "tuple (a list is read as one array), and for vectors or matrices set element_ndim"
)
NO_INDEX = (
    "an element is indexed by ints, slices, None and ... only: choose by value with "
    "xscan.math.where, and reorder with xscan.math.stack"
)

ELEMENTWISE = (
    *("where", "maximum", "minimum", "fmax", "fmin", "exp", "expm1", "log", "log1p", "logaddexp"),
    *("sqrt", "sin", "cos", "tanh", "sign", "floor", "ceil", "conj"),
    *("isnan", "isinf", "isfinite"),
)
"""The functions of `xscan.math` that are one step of the same name, as NumPy's ufuncs are."""

_OTHERS = ("clip", "real", "imag", "astype", "sum", "max", "min", "logsumexp", "stack", "solve")
_ALIASES = {
    **{"amax": "max", "amin": "min", "clamp": "clip", "conjugate": "conj", "to": "astype"},
    **{"linalg_solve": "solve", "inv": "solve", "linalg_inv": "solve", "inverse": "solve"},
    **{"array": "stack", "tensor": "stack", "concatenate": "stack", "cat": "stack"},
}
_OPERATORS = {
    **dict.fromkeys(("matmul", "dot", "mm", "bmm", "einsum"), "`@`"),
    **dict.fromkeys(("transpose", "swapaxes", "matrix_transpose"), "`.mT`"),
    **dict.fromkeys(("abs", "absolute"), "`abs`"),
    **dict.fromkeys(("multiply", "mul"), "`*`"),
    **{"add": "`+`", "subtract": "`-`", "sub": "`-`", "div": "`/`", "pow": "`**`"},
}
_INSTEAD = {
    **{name: f"xscan.math.{name}" for name in ELEMENTWISE + _OTHERS},
    **{alias: f"xscan.math.{name}" for alias, name in _ALIASES.items()},
    **_OPERATORS,
    "max": "xscan.math.max, or for two elements xscan.math.maximum",
    "min": "xscan.math.min, or for two elements xscan.math.minimum",
}
_LIBRARIES = ("jax", "cupy", "dask", "pyopencl", "scipy")
_CLOSURES = (
    "Only numbers and NumPy arrays can come from a closure: make any other array a member of xs, "
    "where it broadcasts and gets a gradient"
)


def foreign_function(library: str, name: str) -> TypeError:
    """Return the error for another library's function, with the one to use in its place."""
    instead = _INSTEAD.get(name, "Python's operators and the functions of xscan.math")
    closures = f". {_CLOSURES}" if name in _OPERATORS and library != "numpy" else ""
    what = f"{library}'s {name}" if name else "another library's function"
    return TypeError(f"{what} cannot take an element of an xscan operator: use {instead}{closures}")


def not_an_operand(x: object) -> TypeError:
    """Return the error for something that met an element, or was returned as one."""
    advice = f". {_CLOSURES}" if hasattr(x, "shape") else ""
    return TypeError(
        f"the function used a value of type {type(x).__name__}, not an element or a number{advice}"
    )


def explained(error: Exception) -> Exception | None:
    """Return a better error than one that came out of a user's function, if there is one.

    Most libraries have no hook for foreign operands, and refuse an element in their own words.
    """
    text = str(error)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if library in _LIBRARIES and frame.f_code.co_name in _INSTEAD and "xscan" in text:
            return foreign_function(library, frame.f_code.co_name)
    if "xscan.elements.element.Element" in text:
        named = re.search(r"<function (\w+)|^(\w+) requires", text)  # As JAX puts it.
        return foreign_function("jax", named[1] or named[2]) if named else foreign_function("", "")
    if isinstance(error, AttributeError) and "'Element'" in text and error.name in _INSTEAD:
        return TypeError(f"an element has no `{error.name}`: use {_INSTEAD[error.name]}")
    return None
