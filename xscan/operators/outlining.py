"""Cuts a long C function into parts that are compiled one by one.

A compiler takes time that grows with the square of a function's length. The parts hand values on
through a frame in memory, which is where so many of them would have been spilled anyway.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby

from xscan.operators.graph import LEAVES, Graph, Node

_LONGEST, _PART = 3072, 768
"""The weight of the longest function that is left whole, and that of a part."""
_CALLS = {"fmod", "pow", "hypot", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan2"}


def outlined(
    name: str, graph: Graph, types: Sequence[str], statements: list[str], qualifier: str
) -> tuple[list[str], list[str]]:
    """Return the definitions that a function needs before it, and its body.

    Args:
        name: The function's.
        graph: What it computes.
        types: The C type of each node.
        statements: For each node, the statement that defines `v<position>`.
        qualifier: What goes in front of a function that must not be inlined.
    """
    nodes, weights = graph.nodes, list(accumulate(map(_weight, graph.nodes)))
    if not weights or weights[-1] <= _LONGEST:
        return [], statements
    computed = (at for at, node in enumerate(nodes) if node.op not in LEAVES)
    parts = [list(part) for _, part in groupby(computed, lambda at: weights[at] // _PART)]
    reads = [{used for at in part for used in nodes[at].operands} - {*part} for part in parts]
    last_read = {at: number for number, its in enumerate(reads) for at in its}
    results = sorted({at for at in graph.results if nodes[at].op not in LEAVES})
    last_read.update(dict.fromkeys(results, len(parts)))
    frame = _Frame(types)

    leaves = [at for at, node in enumerate(nodes) if node.op in LEAVES]
    passed = [at for at in leaves if at in last_read and nodes[at].op != "constant"]
    needed = sorted({*passed, *graph.results}.intersection(leaves))
    body = [*(statements[at] for at in needed), f"  {name}_frame frame, *f = &frame;"]
    body += map(frame.store, passed)
    definitions = []
    for number, (part, its_reads) in enumerate(zip(parts, reads, strict=True)):
        definitions.append(f"{qualifier} void {name}_{number}({name}_frame* f) {{")
        unread = set(its_reads)
        for at in part:
            for used in sorted(unread.intersection(nodes[at].operands)):
                unread.remove(used)
                is_constant = nodes[used].op == "constant"
                definitions.append(statements[used] if is_constant else frame.load(used))
                if last_read[used] == number and not is_constant:
                    frame.release(used)
            definitions.append(statements[at])
            if at in last_read:
                definitions.append(frame.store(at))
        definitions.append("}")
        body.append(f"  {name}_{number}(f);")
    body += map(frame.load, results)
    return [f"typedef struct {{ {frame.members()} }} {name}_frame;", *definitions], body


def _weight(node: Node) -> int:
    return 0 if node.op in LEAVES else 12 if node.op in _CALLS else 1


class _Frame:
    """An array for each type, whose places are used again once they have been read for good."""

    def __init__(self, types: Sequence[str]) -> None:
        self._types, self._sizes = types, Counter[str]()
        self._places: dict[int, str] = {}
        self._free: dict[str, list[str]] = defaultdict(list)

    def store(self, at: int) -> str:
        kind = self._types[at]
        if not self._free[kind]:
            self._free[kind].append(f"f->{kind}s[{self._sizes[kind]}]")
            self._sizes[kind] += 1
        self._places[at] = self._free[kind].pop()
        return f"  {self._places[at]} = v{at};"

    def load(self, at: int) -> str:
        return f"  const {self._types[at]} v{at} = {self._places[at]};"

    def release(self, at: int) -> None:
        self._free[self._types[at]].append(self._places.pop(at))

    def members(self) -> str:
        return " ".join(f"{kind} {kind}s[{size}];" for kind, size in self._sizes.items())
