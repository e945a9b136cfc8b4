import pytest

from onnx_partition.rewrites import improve


@pytest.fixture(autouse=True)
def fail_on_a_bug_in_a_rewrite(request, monkeypatch):
    """Users get a note, and go on without the rewrite. A test that expects this asks for `buggy_rewrites`."""

    def fail(bug):
        raise bug

    if "buggy_rewrites" not in request.fixturenames:
        monkeypatch.setattr(improve, "bug_note", fail)


@pytest.fixture
def buggy_rewrites():
    pass
