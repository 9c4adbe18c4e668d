"""Prints an operator as C, for CUDA and for OpenCL.

The text defines five structs, whose members are `m0`, `m1` and so on:

    Inputs, Outputs, Seeds      one element of each, as stored
    State, Parameters

and those of these functions that the operator has, with `HAS_SEED`, `HAS_EMPTY` and `HAS_EMIT`
set to 0 or 1:

    State lift(Inputs a, Parameters p)            State seed(Seeds a, Parameters p)
    State combine(State a, State b, Parameters p) Outputs empty(Parameters p)
    Outputs finish(State a, Parameters p)         Outputs emit(State a, Inputs b, Parameters p)

`EACH_INPUT(F)`, `EACH_OUTPUT(F)`, `EACH_SEED(F)` and `EACH_MEMBER(F)` (of the state) expand to
`F(number, type)` for each. The backend supplies the integer types `i8` to `u64` and the conversions
`from_float16`, `to_float16`, `from_bfloat16` and `to_bfloat16`, and must not let its compiler
contract products and sums.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xscan.operators import dtypes
from xscan.operators.dtypes import ITEMSIZE, PART, DType
from xscan.operators.graph import Graph, Node
from xscan.operators.lowering import lower
from xscan.operators.operator import Operator
from xscan.operators.outlining import outlined

STORED: dict[DType, str] = {
    **{name: f"{name[0]}{8 * ITEMSIZE[name]}" for name in dtypes.INTEGERS},
    **{"bool": "u8", "float16": "u16", "bfloat16": "u16", "float32": "float", "float64": "double"},
    **{"complex64": "c64", "complex128": "c128"},
}
"""The C type that holds each dtype in memory."""


@dataclass(frozen=True, eq=False)
class Dialect:
    """What differs between the languages."""

    function: str
    """What goes in front of a function."""
    long_suffix: str
    from_bits: Mapping[DType, str]
    """Makes a float from an integer literal."""
    decay: Mapping[DType, str]
    out_of_line: str = ""
    """What goes in front of the parts of a long function. If empty, none is cut up."""


CUDA = Dialect(
    function="__device__ __forceinline__",
    long_suffix="ULL",
    from_bits={"float32": "__uint_as_float({})", "float64": "__longlong_as_double({})"},
    decay={"float32": "__expf({})", "float64": "exp({})"},
    out_of_line="__device__ __noinline__",
)

OPENCL = Dialect(
    function="static inline",
    long_suffix="UL",
    from_bits={"float32": "as_float({})", "float64": "as_double({})"},
    decay={"float32": "exp({})", "float64": "exp({})"},
)


@lru_cache(maxsize=256)
def print_operator(operator: Operator, dialect: Dialect) -> str:
    """Return the operator's types and functions."""
    structs = {
        "Inputs": operator.inputs,
        "Outputs": operator.outputs,
        "Seeds": operator.seed.arguments if operator.seed else (),
        "State": operator.state,
        "Parameters": operator.parameters,
    }
    functions = {
        "lift": (operator.lift, "State", ["Inputs"]),
        "combine": (operator.combine, "State", ["State", "State"]),
        "finish": (operator.finish, "Outputs", ["State"]),
        "seed": (operator.seed, "State", ["Seeds"]),
        "empty": (operator.empty, "Outputs", []),
        "emit": (operator.emit, "Outputs", ["State", "Inputs"]),
    }
    lines = list(_declarations(structs))
    for name in ("seed", "empty", "emit"):
        lines.append(f"#define HAS_{name.upper()} {int(functions[name][0] is not None)}")
    nodes = (node for graph, _, _ in functions.values() if graph for node in graph.nodes)
    powers = {node.dtype for node in nodes if node.op == "pow" and node.dtype in dtypes.INTEGERS}
    lines += [
        _POWER.replace("U", U).format(dialect.function) for U in sorted({*map(_wrap, powers)})
    ]
    for name, (graph, result, arguments) in functions.items():
        if graph is None:
            continue
        named = dict(zip("ab", arguments, strict=False))
        declared = ", ".join([*(f"{kind} {own}" for own, kind in named.items()), "Parameters p"])
        members = [part for own, kind in named.items() for part in _parts(own, structs[kind])]
        graph = lower(graph, operator.parameters)
        body, results = _body(graph, members, _parts("p", operator.parameters), dialect)
        if dialect.out_of_line:
            types = list(map(_type, graph.nodes))
            parts, body = outlined(name, graph, types, body, dialect.out_of_line)
            lines += parts
        lines += ["", f"{dialect.function} {result} {name}({declared}) {{", *body, f"  {result} r;"]
        lines += map("  {} = {};".format, _parts("r", structs[result]), results)
        lines += ["  return r;", "}"]
    return "\n".join(lines) + "\n"


def pack_parameters(values: Sequence[np.generic]) -> bytes:
    """Return the bytes of a `Parameters` struct, in which each member starts on a multiple of 8."""
    return b"".join([value.tobytes().ljust(8, b"\0") for value in values]) or bytes(8)


def parameter_bytes(operator: Operator) -> int:
    """Return the size of the `Parameters` struct."""
    return sum(max(ITEMSIZE[dtype], 8) for dtype in operator.parameters) or 8


def _declarations(structs: Mapping[str, Sequence[DType]]) -> Iterator[str]:
    for whole, part in PART.items():
        if any(whole in members for members in structs.values()):
            body = f"{{ {STORED[part]} re, im; }} __attribute__((aligned(8)))"
            yield f"typedef struct {body} {STORED[whole]};"
    for name, members in structs.items():
        aligned = " __attribute__((aligned(8)))" if name == "Parameters" else ""
        fields = [f"{STORED[dtype]} m{number}{aligned};" for number, dtype in enumerate(members)]
        yield f"typedef struct {{ {' '.join(fields) or f'u8 unused{aligned};'} }} {name};"
    lists = {"INPUT": "Inputs", "OUTPUT": "Outputs", "SEED": "Seeds", "MEMBER": "State"}
    for macro, name in lists.items():
        calls = (f" F({number}, {STORED[dtype]})" for number, dtype in enumerate(structs[name]))
        yield f"#define EACH_{macro}(F){''.join(calls)}"


def _parts(struct: str, members: Sequence[DType]) -> list[str]:
    return [
        f"{struct}.m{number}{part}"
        for number, dtype in enumerate(members)
        for part in ((".re", ".im") if dtype in PART else ("",))
    ]


def _body(
    graph: Graph, arguments: Sequence[str], parameters: Sequence[str], dialect: Dialect
) -> tuple[list[str], list[str]]:
    """Return a statement for each node, and the names of the results."""
    lines = []
    for position, node in enumerate(graph.nodes):
        if node.op in ("argument", "parameter"):
            value = (arguments if node.op == "argument" else parameters)[int(node.payload)]
        elif node.op == "constant":
            value = _literal(node, dialect)
        else:
            template = _template(node, graph.nodes[node.operands[-1]].dtype, dialect)
            value = template.format(*(f"v{used}" for used in node.operands))
        lines.append(f"  const {_type(node)} v{position} = {value};")
    return lines, [f"v{position}" for position in graph.results]


def _type(node: Node) -> str:
    return "bool" if node.dtype == "bool" else STORED[node.dtype]


def _literal(node: Node, dialect: Dialect) -> str:
    assert isinstance(node.payload, bytes)
    if node.dtype in dtypes.FLOATS and math.isfinite(node.value):
        return repr(node.value) + ("f" if node.dtype == "float32" else "")
    if node.dtype not in dtypes.FLOATS and abs(node.value) < 2**31:
        return str(int(node.value))
    suffix = dialect.long_suffix if len(node.payload) == 8 else "U"
    bits = f"{int.from_bytes(node.payload, 'little'):#x}{suffix}"
    return dialect.from_bits.get(node.dtype, "{}").format(bits)


_ANY = {
    "where": "{} ? {} : {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
}

_FLOAT = _ANY | {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "abs": "fabs({})",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
}

# Signed overflow is undefined in C, so whatever can wrap is done in the unsigned type U.
_INTEGER = _ANY | {
    "add": "(U){} + (U){}",
    "subtract": "(U){} - (U){}",
    "multiply": "(U){} * (U){}",
    "pow": "power_U((U){}, (U){})",
    "negative": "0 - (U){}",
    "abs": "{0} > 0 ? (U){0} : 0 - (U){0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "bitwise_invert": "~{}",
    "c_divide": "{} / {}",
    "c_left_shift": "(U){} << {}",
    "c_right_shift": "{} >> {}",
}

# A loop, since compilers take far too long over many unrolled powers.
_POWER = """
{} U power_U(U base, U exponent) {{
  U result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}}"""


def _wrap(dtype: DType) -> str:
    return "u64" if ITEMSIZE[dtype] == 8 else "u32"


def _template(node: Node, operand: DType, dialect: Dialect) -> str:
    """Return the expression of a node whose last operand has the type `operand`."""
    if node.op == "cast":
        if operand in dtypes.HALVES:
            return f"from_{operand}({{}})"
        if node.dtype in dtypes.HALVES:
            return f"to_{node.dtype}({{}})"
        return "{} != 0" if node.dtype == "bool" else f"({STORED[node.dtype]}){{}}"
    if node.op == "decay":
        return dialect.decay[operand]
    if operand in dtypes.FLOATS:
        return _FLOAT.get(node.op, f"{node.op}({', '.join(['{}'] * len(node.operands))})")
    if operand == "bool" and node.op == "bitwise_invert":
        return "!{}"
    return _INTEGER[node.op].replace("U", _wrap(operand))
