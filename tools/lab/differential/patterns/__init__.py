"""How to draw small models that each rewrite applies to. Every module in this folder adds its own."""

import importlib
import pkgutil

CASES = {}
"""By the name of a rewrite, functions that take a `Draw` and return a `Case`."""


def case(name):
    def register(function):
        CASES.setdefault(name, []).append(function)
        return function

    return register


def unary(name, *operators, opset=18, finite=False, tolerance=1e-5):
    for operator in operators:

        def draw(d, operator=operator):
            values = d.floats if finite else d.awkward
            return d.node(operator, values(*d.shape()), opset=opset, tolerance=tolerance)

        draw.__name__ = operator
        case(name)(draw)


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
