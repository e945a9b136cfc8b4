"""The `when` expressions of the rules: a small, safe subset of Python over the facts of one node."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from onnx_partition.providers.facts import FACT_NAMES, Facts

Condition = Callable[[Facts], Any]

_FUNCTIONS = {f.__name__: f for f in (abs, all, any, len, list, max, min, range, set, sum, zip)} | {
    "known": lambda dim: isinstance(dim, int),
    "lower": str.lower,
    "words": lambda text: re.findall(r"\w+", text),
    "prod": lambda sizes: math.prod(map(operator.index, sizes)),
}
_SYNTAX = (
    ast.Expression, ast.BoolOp, ast.UnaryOp, ast.BinOp, ast.Compare, ast.IfExp, ast.Call, ast.Name,
    ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Subscript, ast.Slice, ast.GeneratorExp, ast.ListComp,
    ast.comprehension, ast.boolop, ast.unaryop, ast.cmpop, ast.expr_context,
    ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.BitAnd,
)  # fmt: skip


def compile_condition(text: str) -> Condition:
    """Raises ValueError for anything outside the subset, which has no attribute access and no imports."""
    try:
        tree = ast.parse(f"({text}\n)", mode="eval")
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"not an expression ({getattr(error, 'msg', 'too complex')})") from None
    parts = list(ast.walk(tree))
    bound = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    for part in parts:
        if not isinstance(part, _SYNTAX):
            raise ValueError(f"{type(part).__name__} is not allowed in a condition")
        if isinstance(part, ast.Name) and part.id not in (*FACT_NAMES, *_FUNCTIONS, *bound):
            raise ValueError(f"unknown name {part.id!r}; the known ones are {', '.join(sorted(FACT_NAMES))}")

    @functools.cache  # Most rules are about operators that a model lacks.
    def compiled() -> Any:
        body = ast.unparse(_ReadFacts(FACT_NAMES - bound).visit(tree))
        return eval(f"lambda _facts: ({body})", {"__builtins__": {}, **_FUNCTIONS})

    def holds(facts: Facts) -> Any:
        try:
            return compiled()(facts)
        except (TypeError, IndexError, ValueError, ZeroDivisionError):  # It asked about something unknown.
            return False

    return holds


class _ReadFacts(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Attribute(ast.Name("_facts"), node.id) if node.id in self._names else node
