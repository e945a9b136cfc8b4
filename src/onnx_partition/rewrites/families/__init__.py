"""The rewrites, a file for each family. None of them knows any provider.

Write one in opset 21, which the builder converts to the model's:

    @rewrite("isnan", "IsNaN")
    def isnan(g: Builder, node: NodeProto) -> str:
        return g.op("Not", g.op("Equal", node.input[0], node.input[0]))

Its docstring describes it in reports. It must hold for every input on which the original runs: empty
tensors, dimensions that share a name but differ, NaN, and inputs that override a default. float16 steps
that could overflow are computed in float32.

It declines a node by InapplicableError, which `require` raises, as does asking the builder for what is not
known. Any other exception, an invalid node or a result of another type or rank is a bug: the rewrite is
left out, a note says so, and the tests and the differential sweep fail.
"""
