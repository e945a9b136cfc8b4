"""Small models from text, and checking one against another."""

import onnx

from onnx_partition.model.io.files import Model
from onnx_partition.verify.checker import Checker


def model(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return Model(onnx.parser.parse_model(f"{header} g {text}"))


def checks(head, original, *results, opset=18, **options):
    """The check of each body against the first. `head` is the signature and the constants."""
    with Checker(model(f"{head} {{ {original} }}", opset), **options) as checker:
        return [checker.check_model(model(f"{head} {{ {body} }}", opset)) for body in results]
