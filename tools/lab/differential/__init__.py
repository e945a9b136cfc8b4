"""The differential sweep: rewrites random graphs, and holds each result against its original.

A graph holds one to four patterns, between nodes that the optimiser fuses with them and sometimes inside an
If, at any opset from 7 and in floats of any width. Half the graphs are searched with every rewrite, a
quarter with their first pattern's alone, and a quarter have that one forced on them by --everywhere.

The CPU provider of the target's release runs both models, with optimisation off and on, on up to six sets
of inputs: sizes from 0 to 8, unequal sizes under one name, zeros, large values, NaN and integer limits.
Graphs with float16 inputs also run on webgpu-f16. Each find is shrunk, and saved with its inputs.

A set is skipped when the original fails on it, or overflows on enlarged values. Sizes that a kernel does
not check, such as a bias of another length, have no defined result and are never drawn: a pattern rules
them out with `free=`, `Fixed`, `tied` and `keeps_types`.
"""
