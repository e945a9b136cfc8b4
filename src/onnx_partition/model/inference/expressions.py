"""Integer expressions over free dimensions, in a normal form: equal text means an equal value.

An expression is a polynomial whose variables are atoms. An atom is a free dimension, an unknown number,
or an operation that polynomials cannot express, such as `min(seq, 512)`. SymPy does this far more
generally, but takes longer to import than a whole analysis.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

# Stands among an expression's sources for anything that no named input dimension settles.
DATA = "?"
_LONGEST_TEXT = 80
_MOST_TERMS = _HIGHEST_DEGREE = 12
_LARGEST = 2**63
_LARGEST_SAFE_FACTOR = 2**24
_SIZES = ("broadcast", "joined", "pooled", "reshaped", "scale", "size", "slice")
"""The operations whose result is the size of a tensor."""


class Atom:
    """`low` is a lower bound, if one is known. `sources` are the free dimensions that it depends on.

    It is `unbounded` if it comes from a number in the data, and has not served as a tensor's size.
    """

    __slots__ = ("low", "operands", "operation", "sources", "text", "unbounded")

    def __init__(
        self,
        text: str,
        low: int | None,
        sources: frozenset[str],
        operation: str = "",
        operands: tuple[Any, ...] = (),
    ) -> None:
        self.text, self.low, self.sources = text, low, sources
        self.operation, self.operands = operation, operands
        self.unbounded: bool = (
            operation not in _SIZES and any(map(may_wrap, operands)) if operands else low is None
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: "Atom") -> bool:
        return self.text < other.text


Terms = dict[tuple[Atom, ...], int]


class Expression:
    """Never a constant: arithmetic gives a plain int where the atoms cancel."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        ordered = sorted(terms.items(), key=lambda term: (not term[0], term[1] < 0, term[0]))
        self.text = " + ".join(_term_text(*term) for term in ordered).replace("+ -", "- ")

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        (atoms, factor), *others = self.terms.items()
        return atoms[0] if not others and factor == 1 and len(atoms) == 1 else None

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: "Size") -> "Size":
        if other == 0:
            return self
        terms = dict(self.terms)
        for atoms, factor in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return _bounded(terms, "sum", self, other)

    def __mul__(self, other: "Size") -> "Size":
        if other == 1:
            return self
        terms: Terms = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in _terms(other).items():
                atoms = tuple(sorted(left + right))
                terms[atoms] = terms.get(atoms, 0) + left_factor * right_factor
        return _bounded(terms, "product", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return 0 if other == self else self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> "Size":
        return _floor_divide(other, self)


Size = int | Expression


def dimension(name: str) -> Expression:
    """A free dimension of the model's inputs."""
    text = name if name.replace(".", "_").isidentifier() else repr(name)
    return Expression({(Atom(text, 0, frozenset([name])),): 1})


def unknown(number: int, low: int | None) -> Expression:
    return Expression({(Atom(f"{DATA}{number}", low, frozenset([DATA])),): 1})


def opaque(operation: str, operands: Iterable[Any], low: int | None = None) -> Expression:
    """The result of a pure operation, of which we know only that equal operands give equal results."""
    operands = tuple(operands)
    text = f"{operation}({', '.join(map(repr, operands))})"
    if len(text) > _LONGEST_TEXT:  # Nested text could otherwise double at every node.
        text = "#" + hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
    if low is not None and abs(low) > _LARGEST:  # So could the digits of a bound.
        low = _LARGEST if low > 0 else None
    return Expression({(Atom(text, low, sources(operands), operation, operands),): 1})


def sources(values: Iterable[Any]) -> frozenset[str]:
    """The free dimensions that these values depend on, and DATA if they depend on more."""
    expressions = (value for value in values if isinstance(value, Expression))
    return frozenset().union(*(a.sources for e in expressions for atoms in e.terms for a in atoms))


def written(items: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """The items, with each expression as its text."""
    return items and tuple(item.text if isinstance(item, Expression) else item for item in items)


def lower_bound(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    total = 0
    for atoms, factor in size.terms.items():
        for atom in atoms:
            if atom.low is None or atom.low < 0 or factor < 0:
                return None
        total += factor * math.prod(atom.low or 0 for atom in atoms)
    return total


def factors(size: Size) -> set[Size]:
    """Sizes of which none is 0 exactly when this one is not, as far as its form shows."""
    if isinstance(size, int) or len(size.terms) > 1:
        return {size}
    found: set[Size] = set()
    for atom in next(iter(size.terms)):
        if atom.operation in ("broadcast", "min") and at_least(Expression({(atom,): 1}), 0):
            found.update(*map(factors, atom.operands))
        else:
            found.add(Expression({(atom,): 1}))
    return found


def may_wrap(value: Any) -> bool:
    """Whether an expression can lie near the limits of its type. A dimension is taken not to."""
    if not isinstance(value, Expression):
        return False
    return any(
        abs(factor) > _LARGEST_SAFE_FACTOR or any(atom.unbounded for atom in atoms)
        for atoms, factor in value.terms.items()
    )


def at_least(size: Size, bound: Size) -> bool:
    """Whether `size >= bound` in every run."""
    low = lower_bound(size - bound)
    if low is not None and low >= 0:
        return True
    return bound in _parts("max", size) or size in _parts("min", bound)


def maximum(first: Size, second: Size) -> Size:
    if at_least(first, second):
        return first
    if at_least(second, first):
        return second
    lows = [low for low in (lower_bound(first), lower_bound(second)) if low is not None]
    return _combine("max", first, second, max(lows, default=None))


def minimum(first: Size, second: Size) -> Size:
    if at_least(first, second):
        return second
    if at_least(second, first):
        return first
    one, other = lower_bound(first), lower_bound(second)
    return _combine("min", first, second, None if one is None or other is None else min(one, other))


def broadcast(first: Size, second: Size) -> Size:
    """The size that two broadcast to, in any run that succeeds."""
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first, int):
        return max(first, second) if isinstance(second, int) else first
    if isinstance(second, int):
        return second
    # A table cut to the sequence's length, as position embeddings are.
    for whole, cut in ((first, second), (second, first)):
        parts = _parts("min", cut)
        if whole in parts and all(part == whole or at_least(part, 1) for part in parts):
            return whole
    return _combine("broadcast", first, second, 0)


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor`, if it can be shown to leave no remainder."""
    if divisor == 0:
        return None
    if size == divisor:
        return 1
    (divisor_atoms, divisor_factor), *others = _terms(divisor).items()
    if others:
        return None
    terms: Terms = {}
    for atoms, factor in _terms(size).items():
        left = list(atoms)
        for atom in divisor_atoms:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % divisor_factor:
            return None
        terms[tuple(left)] = factor // divisor_factor
    return _normal(terms)


def _floor_divide(size: Size, divisor: Size) -> Size:
    quotient = exact_quotient(size, divisor)
    if quotient is not None:
        return quotient
    if not isinstance(divisor, int) or divisor <= 0:
        return opaque("div", (size, divisor), 0 if at_least(size, 0) and at_least(divisor, 0) else None)
    whole = _normal({atoms: factor // divisor for atoms, factor in _terms(size).items()})
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    constant = rest.terms.get((), 0)
    inner = _parts("div", rest - constant)
    if len(inner) == 2 and isinstance(inner[1], int) and 0 < inner[1] * divisor < _LARGEST:
        # Halving twice is one division, which keeps a stack of strided layers short.
        return whole + (inner[0] + constant * inner[1]) // (inner[1] * divisor)
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    rest = _normal({atoms: factor // common for atoms, factor in rest.terms.items()})
    low = lower_bound(rest)
    return whole + opaque("div", (rest, divisor // common), None if low is None else low * common // divisor)


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Expression) else {(): size}


def _normal(terms: Terms) -> Size:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expression(terms) if any(terms) else terms.get((), 0)


def _bounded(terms: Terms, operation: str, first: Size, second: Size) -> Size:
    if len(terms) <= _MOST_TERMS and all(
        len(atoms) <= _HIGHEST_DEGREE and abs(factor) <= _LARGEST for atoms, factor in terms.items()
    ):
        return _normal(terms)
    is_size = all((low := lower_bound(operand)) is not None and low >= 0 for operand in (first, second))
    return opaque(operation, sorted((first, second), key=repr), 0 if is_size else None)


def _parts(operation: str, size: Size) -> tuple[Size, ...]:
    atom = size.atom if isinstance(size, Expression) else None
    return atom.operands if atom and atom.operation == operation else (size,)


def _combine(operation: str, first: Size, second: Size, low: int | None) -> Size:
    parts = {*_parts(operation, first), *_parts(operation, second)}
    return opaque(operation, sorted(parts if len(parts) <= _MOST_TERMS else (first, second), key=repr), low)


def _term_text(atoms: tuple[Atom, ...], factor: int) -> str:
    if not atoms:
        return str(factor)
    return {1: "", -1: "-"}.get(factor, f"{factor}*") + "*".join(atom.text for atom in atoms)
