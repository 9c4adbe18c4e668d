"""A backend that scans and reduces with a Python loop. Layers and groups run on `portable`."""

from dataclasses import dataclass

import numpy as np

from xscan.contract import (
    Explanation,
    FoldProblem,
    MapProblem,
    ReduceProblem,
    ScanProblem,
    Spec,
    Traits,
    UnsupportedError,
    View,
)


class ToyArray:
    """Stands for a library's array. Only the conformance suite needs its methods."""

    def __init__(self, values):
        self.values, self.dtype = values, values.dtype

    def __getitem__(self, key):
        return ToyArray(self.values[key])

    def transpose(self, axes):
        return ToyArray(self.values.transpose(axes))

    def broadcast_to(self, shape):
        return ToyArray(np.broadcast_to(self.values, shape))


class ToyBackend:
    name, library, protocol = "toy", "xscan_toy.ToyArray", 2

    def owns(self, x):
        return isinstance(x, ToyArray)

    def describe(self, x):
        return Spec(x.values.shape, x.dtype.name)

    def traits(self, device):
        return Traits(self.name)

    def is_writable(self, x):
        return x.values.flags.writeable

    def asarray(self, x, device=None):
        return x if self.owns(x) else ToyArray(x.astype(x.dtype.newbyteorder("=")))

    def upload(self, x, like):
        return self.asarray(x)

    def peek(self, x):
        return x.values

    def to_numpy(self, x):
        return x.values.copy()

    def devices(self):
        return ["a Python loop"]

    def versions(self):
        return {"numpy": np.__version__}

    def plan(self, problem):
        if type(problem) not in (ScanProblem, ReduceProblem, MapProblem):
            raise UnsupportedError(f"the toy backend has no {problem.function}")
        return ToyPlan(problem)


@dataclass
class ToyPlan:
    problem: FoldProblem

    def __call__(self, operands, out):
        specs = self.problem.results
        results = [np.empty(spec.shape, spec.dtype) for spec in specs]
        if results[0].size:
            solve = {ScanProblem: scan, ReduceProblem: reduce, MapProblem: elementwise}
            outputs = [results[view.slot][(..., *view.at)] for view in self.problem.outputs]
            solve[type(self.problem)](self.problem, operands, outputs)
        # Writing to `out` last makes any overlap with the operands harmless.
        for target, result in zip(out, results, strict=False):
            target.values[...] = result
        return out or [ToyArray(result) for result in results]

    def explain(self, operands, out):
        return Explanation("toy", len(out), str(self.problem.operator.combine), "a Python loop")


def scan(problem, operands, results):
    operator, evaluate = problem.operator, interpreter(problem, operands)
    shifted = problem.exclusive or problem.include_initial

    def walk(x):
        return np.moveaxis(x, problem.axis, 0)[:: -1 if problem.reverse else 1]

    inputs = [walk(read(source, problem.shape, operands)) for source in problem.inputs]
    shape = results[0].shape
    seeds = [walk(read(source, shape, operands))[0] for source in problem.seeds]
    state = operator.seed and evaluate(operator.seed, seeds)
    for t in range(shape[problem.axis]):
        before = state
        if t < len(inputs[0]):
            own = evaluate(operator.lift, [x[t] for x in inputs])
            state = evaluate(operator.combine, state + own) if state else own
        if not shifted:
            outputs = evaluate(operator.finish, state)
        elif not before:
            outputs = evaluate(operator.empty, ())
        elif operator.emit:
            outputs = evaluate(operator.emit, (*before, *(x[t] for x in inputs)))
        else:
            outputs = evaluate(operator.finish, before)
        for result, output in zip(results, outputs, strict=True):
            walk(result)[t] = output


def reduce(problem, operands, results):
    operator, evaluate, axes = problem.operator, interpreter(problem, operands), problem.axes
    inputs = [read(source, problem.shape, operands) for source in problem.inputs]
    inputs = [np.moveaxis(x, axes, range(len(axes))) for x in inputs]
    state = None
    for index in np.ndindex(inputs[0].shape[: len(axes)]):
        own = evaluate(operator.lift, [x[index] for x in inputs])
        state = evaluate(operator.combine, state + own) if state else own
    outputs = evaluate(operator.finish, state) if state else evaluate(operator.empty, ())
    for result, output in zip(results, outputs, strict=True):
        np.squeeze(result, axes if problem.keepdims else ())[...] = output


def elementwise(problem, operands, results):
    operator, evaluate = problem.operator, interpreter(problem, operands)
    inputs = [read(source, problem.shape, operands) for source in problem.inputs]
    outputs = evaluate(operator.finish, evaluate(operator.lift, inputs))
    for result, output in zip(results, outputs, strict=True):
        result[...] = output


def read(source, shape, operands):
    if isinstance(source, View):
        numbers = operands[source.slot].values[(..., *source.at)]
        return np.broadcast_to(numbers.reshape(source.shape), shape)
    return source.start + np.tensordot(np.int64(source.weights), np.indices(shape), 1)


def interpreter(problem, operands):
    """Return a function that evaluates graphs. Most nodes are named after a NumPy function."""
    others = {"fma": lambda a, b, c: a * b + c, "decay": np.exp}

    def visit(node, values):
        if node.op == "parameter":
            return operands[problem.parameters[node.payload]]
        if node.op in ("constant", "cast"):
            return np.asarray(values[0] if values else node.value).astype(node.dtype)
        return (others.get(node.op) or getattr(np, node.op))(*values)

    return np.errstate(all="ignore")(lambda graph, arguments: graph.evaluate(arguments, visit))


backend = ToyBackend()
