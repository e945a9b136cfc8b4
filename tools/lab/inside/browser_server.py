"""Answers the requests of server.py with onnxruntime-web, in Chromium on its software WebGPU adapter.

$ORT_WEB_PACKAGE is the unpacked package, and $ORT_WEB_BUNDLE what the page imports from it.
"""

import base64
import json
import os
import pickle
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from playwright.sync_api import Error as BrowserError
from playwright.sync_api import sync_playwright
from server import serve
from wasm_kernels import list_kernels

PACKAGE = Path(os.environ["ORT_WEB_PACKAGE"])
MANIFEST = json.loads((PACKAGE / "package.json").read_text())
_FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic"]
_VERBOSE, _FATAL_ONLY = 0, 4
_OLDEST_IR, _PLAIN_OPSET, _TOO_NEW = 7, 14, 100
_ORDERLY = re.compile(r"ERROR_CODE|\[WebGPU\] Kernel|^unsupported data type")
"""An error that ONNX Runtime reports itself. Any other leaves the module in the middle of a call."""
_LAYOUT = "ep.webgpuexecutionprovider.preferredLayout"

_files = {f"/dist/{path.name}": path for path in (PACKAGE / "dist").iterdir()}
"""All that the page may fetch or upload, by its address."""
_files |= {"/page.js": Path(__file__).with_name("browser_page.js"), "/": Path("page.html")}
_UPLOADS = ("/log", "/saved", "/memory")


class Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        return str(_files.get(path, ""))

    def end_headers(self) -> None:
        if not self.path.startswith("/dist/"):  # Each model has the same address.
            self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def do_PUT(self) -> None:
        if self.path not in _UPLOADS:
            self.send_error(403)
            return
        _files[self.path].write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()


class Browser:
    def start(self, options: dict[str, str]) -> dict[str, Any]:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        _files["/"].write_text("<!doctype html><title>lab</title>")
        chromium = sync_playwright().start().chromium
        self._page = chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS).new_page()
        self._address = f"http://127.0.0.1:{server.server_port}/"
        self._load_page()
        if refusal := self._open_relu(_OLDEST_IR, {}):
            raise RuntimeError(refusal)
        return {}

    def inquire(self, request: dict[str, Any]) -> dict[str, Any]:
        """As `inquiry_child.handle`. The saved model keeps its weights, since the page has one file."""
        session = request["session"]["settings"]
        options = _session_options(request["path"], session["optimization"], session["config"])
        options["logSeverityLevel"] = _VERBOSE if request["verbose"] else _FATAL_ONLY
        _files["/log"] = Path(request["log"])
        if request["save"]:
            _files["/saved"] = Path(request["save"])
            _files["/saved"].unlink(missing_ok=True)
            options["optimizedModelFilePath"] = "saved.onnx"
        refusal = self._call("open", options)
        if refusal and not _ORDERLY.search(refusal):
            self._load_page()
        return {"refusal": " ".join(refusal.split())} if refusal else {"claims": None}

    def run(self, model: str, optimization: str, config: dict[str, str], **_: Any) -> dict[str, Any]:
        """As `run_model.run_feed_sets`."""
        feed_sets = pickle.loads(Path("feeds.pickle").read_bytes())
        request = {
            "options": _session_options(model, optimization, config),
            "feedSets": [{name: _encode(values) for name, values in feeds.items()} for feeds in feed_sets],
        }
        results = self._call("run", request)
        with Path("results.pickle").open("wb") as file:
            for result in results:
                is_outputs = isinstance(result, dict)
                pickle.dump(
                    {name: _decode(**each) for name, each in result.items()} if is_outputs else result, file
                )
        if any(isinstance(result, str) and not _ORDERLY.search(result) for result in results):
            self._load_page()
        return {"spoiled": False}

    def kernels(self) -> dict[str, Any]:
        _files["/memory"] = Path("memory")
        self._call("uploadMemory")
        return {"kernels": list_kernels(_files["/memory"].read_bytes())}

    def runtime(self) -> dict[str, Any]:
        """Its version, and the newest IR version and opsets that it really loads."""

        def newest_opset(domain: str) -> int:
            versions = range(1 if domain else _PLAIN_OPSET, _TOO_NEW)
            return next(n for n in versions if self._open_relu(_OLDEST_IR, {domain: n + 1}))

        domains = sorted({kernel["domain"] for kernel in self.kernels()["kernels"]})
        return {
            "runtime": MANIFEST["version"],
            "max_ir_version": next(n for n in range(_OLDEST_IR, _TOO_NEW) if self._open_relu(n + 1, {})),
            "max_opsets": {domain: newest_opset(domain) for domain in domains},
        }

    def _load_page(self) -> None:
        self._page.goto(self._address)
        entry = MANIFEST["exports"][os.environ["ORT_WEB_BUNDLE"].replace(MANIFEST["name"], ".")]
        self._call("start", entry["import"]["default"].removeprefix("."))

    def _open_relu(self, ir_version: int, opsets: dict[str, int]) -> str | None:
        """Why that model does not load, if it does not."""
        graph = onnx.parser.parse_graph("relu (float[4] x) => (float[4] y) { y = Relu(x) }")
        imports = [helper.make_opsetid(*entry) for entry in ({"": _PLAIN_OPSET} | opsets).items()]
        onnx.save(helper.make_model(graph, ir_version=ir_version, opset_imports=imports), "relu.onnx")
        _files["/log"] = Path("session.log")
        return self._call("open", _session_options("relu.onnx", "all", {}))

    def _call(self, function: str, argument: Any = None) -> Any:
        script = f"async (argument) => (await import('/page.js')).{function}(argument)"
        try:
            return self._page.evaluate(script, argument)
        except BrowserError as error:
            if "crashed" in error.message:
                os._exit(1)  # The worker then tells it as any provider's crash.
            raise


def _session_options(path: str, optimization: str, config: dict[str, str]) -> dict[str, Any]:
    """Also offers the model and its external data to the page."""
    _files["/model"] = Path(path)
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    names = sorted(
        {entry.value for each in tensors for entry in each.external_data if entry.key == "location"}
    )
    _files.update({f"/data/{index}": Path(path).parent / name for index, name in enumerate(names)})
    layout = {"preferredLayout": config.pop(_LAYOUT)} if _LAYOUT in config else {}
    return {
        "executionProviders": [{"name": "webgpu", **layout}],
        "graphOptimizationLevel": "disabled" if optimization == "disable" else optimization,
        "externalData": [{"path": name, "data": f"/data/{index}"} for index, name in enumerate(names)],
        "extra": config,
    }


def _encode(values: np.ndarray) -> dict[str, Any]:
    data = base64.b64encode(values.tobytes()).decode()
    return {"type": values.dtype.name, "dims": list(values.shape), "data": data}


def _decode(type: str, dims: list[int], data: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(data), type).reshape(dims)


if __name__ == "__main__":
    browser = Browser()
    serve({name: getattr(browser, name) for name in ("start", "inquire", "run", "kernels", "runtime")})
