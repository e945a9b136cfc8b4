from dataclasses import replace

import pytest

from onnx_partition.cost.profiles import load_profile, save_profile
from onnx_partition.errors import InputError


@pytest.mark.parametrize("name", ["discrete-gpu", "Integrated-GPU", "npu"])
def test_a_saved_profile_reads_back_even_with_a_mark_and_crlf(tmp_path, name):
    profile, path = replace(load_profile(name), name='my "é" card', provider="dml"), tmp_path / "p.toml"
    save_profile(profile, path, "how it\nwas measured")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_profile(path) == profile


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "format"),
        ("gflops = 4000", "gflops = 0", "device.gflops: must be a number"),
        ("gflops = 4000", "gflops = nan", "device.gflops: must be a number"),
        ("gflops = 4000", 'gflops = "fast"', "device.gflops: must be a number"),
        ("gflops = 4000", "flops = 4000", "device.gflops: is missing; is `flops` meant"),
        ("[upload]", "[uplaod]", "upload: is missing; is `uplaod` meant"),
        ("spread = 3", "spread = 0.5", "spread: must be a number from 1"),
    ],
)
def test_a_wrong_profile_names_its_key(tmp_path, old, new, message):
    save_profile(load_profile("discrete-gpu"), path := tmp_path / "p.toml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_profile(path)


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(InputError, match="discrete-gpu, integrated-gpu, npu"):
        load_profile("tpu")
