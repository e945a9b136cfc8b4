"""Generates tokens greedily, and prints them as JSON with the number of subgraphs that the provider compiled.

generate.py MODEL PROVIDER HEAD_SIZE COUNT TOKEN...
"""

import json
import os
import sys

import numpy as np

from onnx_partition.pipeline.sessions import open_session, session_options
from onnx_partition.pipeline.values import NUMPY_TYPES

path, provider = sys.argv[1:3]
head_size, count, *prompt = map(int, sys.argv[3:])
options = session_options()
options.intra_op_num_threads = 1
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
session = open_session(path, provider, options=options)
claims = session.get_provider_graph_assignment_info()

cache = {
    each.name: np.zeros((1, each.shape[1], 0, head_size), NUMPY_TYPES[each.type])
    for each in session.get_inputs()
    if each.name.startswith("past")
}
names = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
tokens, new = list(prompt), prompt
for _ in range(count):
    feeds = {"input_ids": np.array([new], np.int64), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    logits, *present = session.run(names, feeds | cache)
    cache, new = dict(zip(cache, present, strict=True)), [int(logits[0, -1].argmax())]
    tokens += new
clusters = sum(each.ep_name != "CPUExecutionProvider" for each in claims)
print(json.dumps({"tokens": tokens[len(prompt) :], "clusters": clusters}), flush=True)
os._exit(0)  # Some providers crash in their destructors.
