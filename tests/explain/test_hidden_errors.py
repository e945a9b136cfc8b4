"""Windows in another language turns DirectML's errors into UnicodeDecodeErrors; `--live` shows them still."""

import pytest

from onnx_partition.observe import inquiry_child
from onnx_partition.support.child import Child, ChildError
from tests.support import handlers


def test_the_message_of_a_failed_load_is_kept(monkeypatch):
    monkeypatch.setattr(inquiry_child, "open_described", lambda *_, **__: handlers.handle({"do": "garble"}))
    monkeypatch.setattr(inquiry_child, "log_to", lambda _: None)
    request = {"path": "", "session": {"settings": {}}, "dims": {}, "config": {}}
    reply = inquiry_child.handle(request | {"save": None, "log": "", "verbose": False})
    assert "80070057 Param" in reply["refusal"]


def test_the_message_of_a_failed_run_leaves_the_child():
    with Child(handlers.__name__) as child, pytest.raises(ChildError, match="80070057 Param"):
        child.call({"do": "garble"})
