"""Fixtures for the tests that need real providers. A target is installed on first use; see docs/lab.md."""

import pytest


@pytest.fixture(params=["dml", "openvino", "cuda", "webgpu"])
def target(request):
    """Each device target's key in turn."""
    return request.param


@pytest.fixture(scope="session")
def observe():
    """`observe(path_or_proto, "dml")` gives the real provider's Observation."""
    from tools.lab.oracle import observe

    return observe


@pytest.fixture(scope="session")
def launcher():
    """`launcher("webgpu")` gives a path for `python=` or `--python`."""
    from tools.lab.interpreters import launcher

    return launcher


@pytest.fixture(scope="session")
def run_python():
    """`run_python("dml", "-c", code)` runs the target's Python, in which the product can be imported."""
    from tools.lab.interpreters import run_python

    return run_python


@pytest.fixture(scope="session")
def run_product():
    """`run_product("dml", "analyze", path)` runs the command beside the target's provider."""
    from tools.lab.interpreters import run_product

    return run_product


@pytest.fixture(scope="session")
def corpus_model():
    """`corpus_model("minilm")` gives the path of a public model, fetched on first use."""
    from tools.lab.corpus import fetch_models

    return lambda name: fetch_models([name])[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test whose device Debian sid's moving vkd3d has broken: that is no fault of the change."""
    from tools.lab.targets import DeviceUnavailable

    try:
        return (yield)
    except DeviceUnavailable as error:
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call
