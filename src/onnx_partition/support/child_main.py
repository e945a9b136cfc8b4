"""The program that `Child` starts: `python child_main.py MODULE PARENT_PID`. Standard library only."""

import importlib
import importlib.util
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path


def main(module: str, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    # Native libraries print as they please, so the messages move to descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _expose_package()
    handle = importlib.import_module(module).handle
    error_text = importlib.import_module("onnx_partition.support.messages").error_text
    for line in requests:
        try:
            answer = json.dumps({"reply": handle(json.loads(line))})
        except Exception as error:
            answer = json.dumps({"error": error_text(error), "kind": type(error).__name__})
        replies.write(answer.encode() + b"\n")
        replies.flush()
    os._exit(0)  # Some providers crash or hang in their destructors.


def _expose_package() -> None:
    """Makes this package importable, without the site-packages folder around it."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(here.parent.name, here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _end_with(parent: int) -> None:
    """Ends this process when its parent ends. Only an idle child would notice its input close."""
    if sys.platform == "win32":
        import _winapi

        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(process, _winapi.INFINITE)
    else:
        starter = os.getppid()  # Differs from `parent` behind a wrapper script.
        while os.getppid() == starter and _exists(parent):
            time.sleep(0.25)
    os._exit(1)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
