"""How large a model may be: far above real ones, yet a damaged one cannot use up the memory."""

MAX_NODES = 1_000_000
# ONNX Runtime's time to load a model doubles with each level: at 24 it takes minutes.
MAX_DEPTH = 16
MAX_CALL_DEPTH = 64
MAX_RANK = 64

TOO_MANY_NODES = f"it has more than {MAX_NODES:,} nodes, which is the limit"
TOO_DEEP = f"its graphs are nested more than {MAX_DEPTH} deep, which is the limit"
