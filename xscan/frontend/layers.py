"""Checks the shapes and types of an SSD call, and states its problem."""

from collections.abc import Mapping

from xscan.contract import Described, Problem, Shape, Spec, Traits
from xscan.frontend.arguments import given, shape_of
from xscan.layers.ssd.problem import SSDOperands, SSDProblem, SSDSizes
from xscan.operators import dtypes


def state_sequence(
    traits: Traits,
    described: tuple[Described, ...],
    softplus: bool,
    limit: tuple[float, float] | None,
) -> Problem:
    """State the problem of `ssd`."""
    operands = SSDOperands[Described]._make(described)
    sizes = _sizes(operands, "b, L")
    if operands.indices is not None:
        shape = _index_shape(operands.indices, "cu_seqlens")
        if sizes.batch != 1:
            raise ValueError(f"x has a batch of {sizes.batch}, but cu_seqlens needs a batch of 1")
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"cu_seqlens has shape {shape}, but must be 1-D and start with 0")
        sizes = sizes._replace(states=shape[0] - 1)
    y, state = _results(operands, sizes)
    rows = "b" if operands.indices is None else "sequences"
    _expect(operands.state, "initial_state", {f"{rows}, H, P, N": state.shape})
    return SSDProblem(
        function="ssd",
        operands=described,
        results=(y, state),
        sizes=sizes,
        softplus=bool(softplus),
        limit=limit,
    )


def state_step(
    traits: Traits,
    described: tuple[Described, ...],
    softplus: bool,
    limit: tuple[float, float] | None,
    inplace: bool,
) -> Problem:
    """State the problem of `ssd_step`."""
    operands = SSDOperands[Described]._make(described)
    sizes, before = _sizes(operands, "b"), given(operands.state, "state")
    if operands.indices is not None:
        if not inplace:
            raise ValueError("state_indices is given, but needs inplace=True")
        if (shape := _index_shape(operands.indices, "state_indices")) != (sizes.batch,):
            raise ValueError(
                f"state_indices has shape {shape}, but must be (b,) = {(sizes.batch,)}"
            )
        sizes = sizes._replace(states=(*shape_of(before), 0)[0])
    y, state = _results(operands, sizes)
    rows = "b" if operands.indices is None else "slots"
    _expect(before, "state", {f"{rows}, H, P, N": state.shape})
    return SSDProblem(
        function="ssd_step",
        step=True,
        operands=described,
        results=(y, state._replace(dtype=before.dtype) if inplace else state),
        sizes=sizes,
        softplus=bool(softplus),
        limit=limit,
    )


def _sizes(operands: SSDOperands[Described], leading: str) -> SSDSizes:
    """Check all operands but the state and the indices. `leading` names the axes before heads."""
    x, B = shape_of(given(operands.x, "x")), shape_of(given(operands.B, "B"))
    rank = leading.count(",") + 3
    for name, shape, axes in (("x", x, "H, P"), ("B", B, "G, N")):
        if len(shape) != rank:
            raise ValueError(f"{name} has shape {shape}, but must be ({leading}, {axes})")
    tokens, (heads, head_size), (groups, state_size) = x[:-2], x[-2:], B[-2:]
    if not groups or heads % groups:
        raise ValueError(f"B has {groups} groups, but they must divide the {heads} heads of x")
    if (operands.A is None) == (operands.log_decay is None):
        found = "neither was" if operands.A is None else "both were"
        raise ValueError(f"exactly one of A and log_decay is needed, but {found} given")
    per_head, per_token = {"H,": (heads,)}, {f"{leading}, H": (*tokens, heads)}
    like_x, like_B = {f"{leading}, H, P": x}, {f"{leading}, G, N": (*tokens, groups, state_size)}
    _expect(operands.x, "x", like_x)
    _expect(given(operands.dt, "dt"), "dt", per_token)
    _expect(operands.A, "A", per_head)
    _expect(operands.B, "B", like_B)
    _expect(given(operands.C, "C"), "C", like_B)
    _expect(operands.D, "D", per_head | {"H, P": (heads, head_size)})
    _expect(operands.z, "z", like_x)
    _expect(operands.dt_bias, "dt_bias", per_head)
    _expect(operands.log_decay, "log_decay", per_token)
    batch, length = (*tokens, 1)[:2]
    return SSDSizes(batch, length, heads, head_size, groups, state_size, batch)


def _expect(operand: Described, name: str, shapes: Mapping[str, Shape]) -> None:
    """Check that an operand, if given, is a float array with one of the named shapes."""
    if operand is None:
        return
    if shape_of(operand) not in shapes.values():
        needed = " or ".join(f"({axes}) = {shape}" for axes, shape in shapes.items())
        raise ValueError(f"{name} has shape {shape_of(operand)}, but must be {needed}")
    if operand.dtype not in dtypes.FLOATS:
        raise TypeError(f"{name} has dtype {operand.dtype}, but must be of a real float type")


def _index_shape(indices: Described, name: str) -> Shape:
    if (dtype := given(indices, name).dtype) not in dtypes.INTEGERS:
        raise TypeError(f"{name} has dtype {dtype}, but must be integers")
    return shape_of(indices)


def _results(operands: SSDOperands[Described], sizes: SSDSizes) -> tuple[Spec, Spec]:
    x = given(operands.x, "x")
    state = sizes.states, sizes.heads, sizes.head_size, sizes.state_size
    return Spec(shape_of(x), x.dtype), Spec(state, dtypes.computed_as(x.dtype))
