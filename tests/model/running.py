"""Runs a model on ONNX Runtime's CPU, the truth that inferred shapes are held to."""

import numpy as np
import onnx
import onnxruntime

from onnx_partition.model.dims import fix_dims
from onnx_partition.model.sizes import measure
from onnx_partition.model.symbolic import infer_facts


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    return onnx.parser.parse_model(f"{header}\n{text}")


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def every_tensor(proto, feeds):
    """The real value of each tensor that the main graph's nodes make."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    del exposed.graph.output[:]
    names = [name for node in proto.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = zip(names, session(exposed).run(names, feeds), strict=True)
    return {name: value for name, value in results if isinstance(value, np.ndarray)}


def evaluate(text, dims):
    functions = {
        "div": lambda a, b: a // b,
        "mod": lambda a, b: a % b,
        "size": lambda a: a,
        "broadcast": lambda *sizes: min(sizes) and max(sizes),
        "min": min,
        "max": max,
    }
    return eval(text.replace("#", "?"), {"__builtins__": functions}, dims)


def contradictions(proto, feeds, real):
    """Everything that `infer_facts` claims and this run disproves."""
    facts, meanings, wrong = infer_facts(proto), {}, []

    def meaning(text, number):
        """An expression's value at this run's dimensions; failing that, what it first stood for."""
        try:
            return evaluate(text, meanings)
        except (NameError, SyntaxError):
            return meanings.setdefault(text, number)

    for name, array in {**feeds, **real}.items():
        if not isinstance(array, np.ndarray):
            continue
        kind, values = facts.type(name), facts.values(name)
        element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
        if kind.name not in ("", element, f"optional({element})"):
            wrong.append((name, kind.name, element))
        for claimed, actual in ((kind.shape, array.shape), (values, values and array.ravel().tolist())):
            if claimed is None:
                continue
            claimed = [
                meaning(item, number) if isinstance(item, str) else item
                for item, number in zip(claimed, actual, strict=False)
            ] + list(claimed[len(actual) :])
            if len(claimed) != len(actual) or not np.array_equal(claimed, actual, equal_nan=True):
                wrong.append((name, claimed, actual))
    return wrong


def exact_shapes(proto, feeds):
    fixed = fix_dims(proto, shapes={name: array.shape for name, array in feeds.items()})
    return {name: kind.shape for name, kind in measure(fixed).exact.items()}


def weighted(length=500):
    """A model with a large weight in each place that one can be, and a small one."""

    def weight(name, start):
        return onnx.numpy_helper.from_array(np.arange(start, start + length, dtype=np.float32), name)

    model = parse(f"""
        g (bool c) => (float[{length}] y) {{
            k = Constant<value_float=0.0>()
            b = If(c) <then_branch = t () => (float[{length}] p) {{ p = Mul(nested, small) }},
                       else_branch = e () => (float[{length}] q) {{ q = Neg(k) }}>
            y = Sum(raw, listed, k, b)
        }}""")
    # Field 4, float_data, spelled in bytes: filling it number by number takes seconds.
    packed = onnx.TensorProto(raw_data=np.full(length, 0.5, np.float32).tobytes()).SerializeToString()
    listed = onnx.TensorProto(name="listed", data_type=onnx.TensorProto.FLOAT, dims=[length])
    listed.MergeFromString(b"\x22" + packed[1:])
    model.graph.initializer.extend(
        [weight("raw", 1), listed, onnx.numpy_helper.from_array(np.float32([3]), "small")]
    )
    model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", weight("held", 20)))
    model.graph.node[1].attribute[0].g.initializer.append(weight("nested", 300))
    return model


def save_external(path, length=500, location="w.bin", **options):
    options = {"size_threshold": 0, "convert_attribute": True, **options}
    onnx.save(weighted(length), path, save_as_external_data=True, location=location, **options)
    return path
