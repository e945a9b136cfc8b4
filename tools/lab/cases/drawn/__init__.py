"""For each operator and each fused pattern, a function that draws its attributes, types and shapes."""
