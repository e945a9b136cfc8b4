"""Recognises the files that people mistake for ONNX models, from their first bytes."""

import re
from pathlib import Path

HEAD_BYTES = 4096
LFS_ADVICE = "fetch the real file with `git lfs pull`"
_TORCH_ADVICE = "export the model with torch.onnx.export"

# A pattern for the start of the file, what the file is, and what to do.
_SIGNATURES = (
    (rb"version https://(git-lfs|hawser)", "a Git LFS pointer, not the model", LFS_ADVICE),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|title)[\s>]",
        "an HTML page, not a model",
        "download the raw file (on Hugging Face, from /resolve/ instead of /blob/)",
    ),
    (
        rb"(\xef\xbb\xbf)?\s*<(\?xml|net\s)",
        "an XML file, such as an OpenVINO IR model or a server's error",
        "pass the .onnx file",
    ),
    (rb"..\0\0ORTM", "an ONNX Runtime .ort model", "pass the .onnx file that it was converted from"),
    (rb"..\0\0TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"),
    (rb"GGUF", "a GGUF model", "export the original model to ONNX"),
    (rb"\x89HDF", "a Keras or HDF5 file", "export the model to ONNX"),
    (rb"\x93NUMPY", "a NumPy array, not a model", "pass the .onnx file"),
    (rb"PK\x03\x04.*(\.pkl|/\.format_version|/code/)", "a PyTorch file", _TORCH_ADVICE),
    (
        rb'[^\x08]...\0\0\0\0\{\s*"|\x08...\0\0\0\0\{"',
        "a safetensors file, which holds weights but no graph",
        "export the model with torch.onnx.export or optimum-cli",
    ),
    (rb"\x80[\x02-\x05]", "a PyTorch or other pickle file, which is never loaded", _TORCH_ADVICE),
    (rb"PK\x03\x04|\x1f\x8b\x08|\xfd7zXZ|7z\xbc\xaf|.{257}ustar[\0 ]", "an archive", "unpack it first"),
    (rb'(\xef\xbb\xbf)?\s*\{\s*"', "a JSON file, not a model", "pass the .onnx file"),
)


def is_lfs_pointer(head: bytes) -> bool:
    return re.match(_SIGNATURES[0][0], head) is not None


def other_format(head: bytes) -> str | None:
    """What a file is and what to do about it, if it starts like something other than ONNX."""
    for pattern, kind, advice in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return f"{kind}; {advice}"
    return None


def describe_folder(folder: Path) -> str:
    if (folder / "pipeline.json").is_file():
        return "a folder of stages, not a model; pass one stage's .onnx file, or use `partition run`"
    models = sorted(file for pattern in ("*.onnx", "*/*.onnx") for file in folder.glob(pattern))
    example = f", such as {models[0]}" if models else ""
    return f"a folder, not a model; pass an .onnx file{example}"
