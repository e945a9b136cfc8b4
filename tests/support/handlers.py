"""What the tests' child processes run."""

import os
import time

from onnx_partition.errors import InputError


def handle(request):
    print("noise on stdout", flush=True)
    match request["do"]:
        case "refuse":
            raise InputError("bad file")
        case "raise":
            raise KeyError("oops")
        case "garble":
            b"80070057 Param\xe8tre incorrect.".decode()
        case "exit":
            os._exit(7)
        case "hang":
            time.sleep(60)
    return {"echo": request, "telemetry_off": os.environ["ORT_DISABLE_TELEMETRY"]}
