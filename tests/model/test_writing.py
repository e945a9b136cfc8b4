import errno
import itertools
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_partition.errors import CheckError, InputError, MachineError
from onnx_partition.model.io import writing
from onnx_partition.model.io.files import read_model
from onnx_partition.model.io.writing import check_model, check_output_path, save_model
from onnx_partition.model.weights import Extent
from onnx_partition.support.safe_writing import staged_file
from tests.model.running import save_external, session, weighted


def result(source):
    return session(source).run(None, {"c": np.array(True)})[0].tolist()


@pytest.fixture
def inline(tmp_path):
    onnx.save(weighted(), tmp_path / "in.onnx")
    return read_model(tmp_path / "in.onnx")


@pytest.fixture
def external(tmp_path):
    return read_model(save_external(tmp_path / "ex.onnx"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "模型.onnx"


def test_inline_stays_inline(inline, out):
    assert save_model(inline, out) == (out,)
    onnx.checker.check_model(out, full_check=True)
    assert result(out) == result(weighted())
    assert list(out.parent.iterdir()) == [out]


def test_external_stays_external_and_stands_alone(external, out):
    for _ in range(2):
        written = save_model(external, out)
    external.data_files[0].unlink()
    onnx.checker.check_model(out, full_check=True)
    assert result(out) == result(weighted())
    assert sorted(out.parent.iterdir()) == list(written) == [out, out.with_suffix(".onnx.data")]


def test_a_result_over_the_limit_gets_a_data_file(inline, out, monkeypatch):
    monkeypatch.setattr(writing, "INLINE_LIMIT", 5000)
    for model in (inline, read_model(weighted())):
        assert len(save_model(model, out)) == 2
        assert result(out) == result(weighted())


def test_weights_are_streamed(tmp_path, out):
    onnx.save(weighted(6 << 20), tmp_path / "large.onnx")
    tracemalloc.start()
    save_model(read_model(tmp_path / "large.onnx"), out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20 < 90 << 20 < out.stat().st_size


@pytest.mark.parametrize("kind", ["inline", "external"])
def test_a_full_disk_leaves_the_earlier_output(request, kind, out, monkeypatch):
    model = request.getfixturevalue(kind)
    before = {file: file.read_bytes() for file in save_model(model, out)}

    def fill_disk(self):
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Extent, "chunks", fill_disk)
    with pytest.raises(MachineError, match="No space left"):
        save_model(model, out)
    assert {file: file.read_bytes() for file in out.parent.iterdir()} == before


def test_a_kill_at_any_step_leaves_a_model_with_its_own_weights(tmp_path, external, out, monkeypatch):
    (tmp_path / "other").mkdir()
    save_model(read_model(save_external(tmp_path / "other" / "m.onnx", length=700)), out)
    states, numbers, replace = [], itertools.count(), Path.replace

    def replace_and_record(self, target):
        replace(self, target)
        states.append(shutil.copytree(out.parent, tmp_path / f"state{next(numbers)}") / out.name)

    monkeypatch.setattr(Path, "replace", replace_and_record)
    save_model(external, out)
    earlier, new = result(weighted(700)), result(weighted())
    assert [result(state) for state in states] == [earlier, new, new, new]


def test_spare_data_is_cleared_once_no_model_uses_it(tmp_path, external, out, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    save_model(external, out)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writing, "link_or_copy", interrupt)
        save_model(external, out)
    (spare,) = out.parent.glob("*.spare-*")
    copy = shutil.copy(out, out.with_name("copy.onnx"))
    save_model(external, out)
    assert result(copy) == result(weighted())
    copy.unlink()
    (backup := out.with_name(f"{out.name}.20250101.data")).touch()
    with staged_file(out) as live_draft:
        live_draft.touch()
        save_model(external, out)
        assert spare.exists()
    save_model(external, out)
    assert sorted(out.parent.iterdir()) == [out, backup, out.with_suffix(".onnx.data")]


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_replaced_files_keep_their_modes(external, out):
    for file, mode in zip(save_model(external, out), (0o640, 0o400), strict=True):
        file.chmod(mode)
        os.utime(file, (0, 0))
    files = [file.stat() for file in save_model(external, out)]
    assert [status.st_mode & 0o777 for status in files] == [0o640, 0o400]
    assert all(status.st_mtime for status in files)


def test_the_input_and_its_weights_are_never_overwritten(tmp_path, external):
    (tmp_path / "alias.onnx").hardlink_to(external.path)
    for name in ("ex.onnx", "alias.onnx", "w.bin", "none/../ex.onnx"):
        with pytest.raises(InputError, match="would overwrite the input"):
            save_model(external, tmp_path / name)
    renamed = read_model(save_external(tmp_path / "a.onnx", location="b.onnx.data"))
    with pytest.raises(InputError, match="would overwrite the input's weights"):
        save_model(renamed, tmp_path / "b.onnx")


def test_other_files_need_force(tmp_path, external):
    for existing, output in (("a.onnx", "a.onnx"), ("b.onnx.data", "b.onnx")):
        (tmp_path / existing).touch()
        with pytest.raises(InputError, match=f"{existing} already exists; use --force"):
            check_output_path(external, tmp_path / output)
        check_output_path(external, tmp_path / output, force=True)
    with pytest.raises(InputError, match="is a folder"):
        check_output_path(external, tmp_path, force=True)


def test_the_checker_reads_no_weights(external):
    external.data_files[0].unlink()
    check_model(external.proto)
    external.proto.graph.node[-1].op_type = "Nonsense"
    with pytest.raises(CheckError, match="Nonsense"):
        check_model(external.proto)
