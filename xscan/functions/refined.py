"""Built-in functions with `by`, `reset`, `skipna` or `min_count`.

Such a call wraps the function's recipe, and frameworks differentiate the operator that comes out.
A plain call goes straight to the function.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import Array, Described, Problem, Traits
from xscan.frontend import calls, fallback, groups
from xscan.frontend.annotations import ArrayT
from xscan.frontend.arguments import dtype_name, given, plain_axis, reduced_axes, scan_axis
from xscan.frontend.folds import Fold
from xscan.frontend.function import REGISTRY, Arrays, Function
from xscan.frontend.options import ReduceOptions, ScanOptions, row_major
from xscan.functions.compiled import with_call
from xscan.functions.families import BuiltIn, Reduction, Scan
from xscan.operators import DType, dtypes, missing
from xscan.operators.recipe import Recipe


def reduce(
    function: Reduction,
    x: Any,
    options: Any,
    out: ArrayT | None,
    by: Any,
    skipna: bool = False,
    min_count: int = 0,
    setting: Any = None,
) -> ArrayT:
    """Run a reduction, from its options as given. `setting` is what its recipe is `tuned` by."""
    y: ArrayT
    if options[1] is not None or not (options[0] is None or type(options[0]) is int):
        options = plain_axis(options[0]), dtype_name(options[1]), *options[2:]
    targets = () if out is None else (out,)
    if by is None and not skipna and min_count == 0 and function.has_own_call:
        (y,) = function.run((x,), options, targets)
    else:
        index, cuts = groups.cuts_of(by)
        least = groups.whole_number(min_count, "min_count", 0)
        how = function.name, options, cuts, bool(skipna), least > missing.EXACT_COUNT
        (y,) = REFINED.run((x, index, least or None, setting), how, targets)
    return y


def scan(
    function: Scan,
    operands: tuple[Any, ...],
    options: Any,
    out: ArrayT | None,
    by: Any,
    reset: Any,
    skipna: bool = False,
    setting: Any = None,
) -> ArrayT:
    """Run a scan, whose last operand is `segment_ids`. A `setting` is a count of elements."""
    y: ArrayT
    if options[1] is not None or not (options[0] is None or type(options[0]) is int):
        options = plain_axis(options[0]), dtype_name(options[1]), *options[2:]
    targets = () if out is None else (out,)
    if by is None and reset is None and not skipna and function.has_own_call:
        (y,) = function.run(operands, options, targets)
    else:
        index, cuts = groups.cuts_of(by, reset, operands[-1])
        exact = setting is not None and setting >= missing.EXACT_COUNT
        how = function.name, options, cuts, bool(skipna), bool(exact)
        (y,) = REFINED.run((*operands[:-1], index, None, setting), how, targets)
    return y


class _Options(NamedTuple):
    name: str
    own: Any
    """The function's own options."""
    cuts: groups.Cuts
    skipna: bool
    exact: bool
    """Whether elements are counted past what a float holds."""


_INDEX, _LEAST, _SETTING = -3, -2, -1
"""The last operands: what cuts the axis, `min_count`, and the function's own number."""


class _Refined(Function):
    plan = staticmethod(fallback.plan)

    def run(self, operands: Sequence[Any], options: Any, out: Arrays = ()) -> Sequence[Array]:  # type: ignore[override]
        if calls.under_dynamo():
            return calls.run(self, operands, options, out)
        operands = list(operands)
        operands[_INDEX], check = groups.placed(operands[_INDEX], options[2], operands)
        return calls.run(self, operands, options, out, check)

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        options = _Options(*options)
        function = REGISTRY[options.name]
        assert isinstance(function, BuiltIn)
        fold, dtype = function.start(traits, operands, options.own[1])
        outputs = (function.gives(traits) if function.gives else dtype,)
        slot, cuts = len(operands) + _INDEX, options.cuts
        axis, _, *flags = options.own
        grouped = groups.is_grouping(cuts)
        if isinstance(function, Scan):
            axes: tuple[int, ...] = (scan_axis(axis, fold.shape),)
        elif grouped:
            axes = (groups.grouped_axis(axis, fold.shape, *flags),)
        else:
            axes = reduced_axes(axis, fold.shape)
        if function.finds_position:
            fold.count(
                row_major(fold.shape, axes),
                any_length=getattr(operands[0], "strides", None) is None,
            )
        recipe = _recipe(function, fold, operands, options, dtype)
        if isinstance(function, Scan):
            settled = ScanOptions(axes[0], dtype, *map(bool, flags))
            if not grouped:
                return with_call(fold.scan(recipe, outputs, settled, slot - 1, resets=bool(cuts)))
            groups.check_scan(cuts, operands[slot - 1] is not None, settled.include_initial)
            return with_call(fold.grouped(recipe, outputs, cuts, slot, axes[0], settled))
        if grouped:
            return with_call(fold.grouped(recipe, outputs, cuts, slot, axes[0]))
        if recipe is function.recipe:  # Every wrapper has a result for nothing.
            recipe = function.over_axes(fold.shape, axes, axis)
        return with_call(fold.reduce(recipe, outputs, ReduceOptions(axes, dtype, bool(*flags))))


def _recipe(
    function: BuiltIn, fold: Fold, operands: Sequence[Described], options: _Options, dtype: DType
) -> Recipe:
    """Wrap the function's recipe, and feed what the wrappers read."""
    recipe, count, own = function.recipe, len(operands), given(operands[0], "x").dtype
    if function.tuned and (setting := operands[_SETTING]):
        counts = setting.dtype in dtypes.INTEGERS
        parameter = fold.parameter(count + _SETTING, "int64" if counts else dtype)
        recipe = function.tuned(parameter, options.exact)
    skips = options.skipna and own in dtypes.INEXACT
    if skips:
        if witnessed := dtype not in dtypes.INEXACT:
            fold.read(0, own)
        recipe = missing.skipping(recipe, witnessed=witnessed)
    if operands[_LEAST]:
        if dtype not in dtypes.INEXACT:
            raise TypeError(
                f"min_count needs a result that can be NaN, but that of {function.name} is "
                f"{dtype}: cast x to a float type"
            )
        least = fold.parameter(count + _LEAST, "int64")
        recipe = missing.at_least(recipe, least, skips=skips, exact=options.exact)
    return recipe


REFINED = _Refined(name="refined")
