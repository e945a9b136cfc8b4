"""The worker's half of `compute.run_model`. Feeds and results are pickles in the working directory."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


def run_feed_sets(
    model: str, provider: str, options: dict[str, str], optimization: str, config: dict[str, str]
) -> bool:
    """Whether anything failed. Each result is written at once, so that a crash shows how far it came."""
    from onnx_partition.pipeline.manifest import SessionSettings
    from onnx_partition.pipeline.sessions import open_session, session_options
    from onnx_partition.support.messages import error_text

    failed = False
    with Path("results.pickle").open("wb", buffering=0) as results:
        try:
            settings = session_options(SessionSettings(optimization=optimization, config=config))
            settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
            session = open_session(model, provider, options, settings)
        except Exception as error:
            pickle.dump(error_text(error), results)
            return True
        pickle.dump(None, results)
        names = [value.name for value in session.get_outputs()]
        for feeds in pickle.loads(Path("feeds.pickle").read_bytes()):
            try:
                result: Any = dict(zip(names, session.run(None, feeds), strict=True))
            except Exception as error:
                result, failed = error_text(error), True
            pickle.dump(result, results)
    return failed


def still_computes(sigmoid: Any) -> bool:
    """Tries a session of ONNX Runtime's sample model. One failure can take the device from all sessions."""
    x = np.linspace(-3, 3, 60, dtype=np.float32).reshape(3, 4, 5)
    try:
        return bool(np.allclose(sigmoid.run(None, {"x": x})[0], 1 / (1 + np.exp(-x)), atol=1e-3))
    except Exception:
        return False
