"""Models that the cures of failed runs and wrong results refuse."""

from tests.rewrites.refusals import Refusal

REFUSALS = [
    Refusal("ceil-mode", "it rounds down already",
        "(float[1,1,5] x) => (y) { y = MaxPool<kernel_shape = [2], strides = [2]>(x) }"),
    Refusal("grouped-attention", "a window of no keys",
        """(float[1,2,16] x, int32[1] last, int32 total) => (y, k, v) { y, k, v = ms.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1, local_window_size = 0>(x, x, x, "", "", last, total) }"""),
]  # fmt: skip
