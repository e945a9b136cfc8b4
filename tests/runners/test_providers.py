"""The C++ and C# runners carry what rules/ says about running each provider."""

import json
import re

import pytest

from onnx_partition.pipeline.manifest_file import FORMAT
from onnx_partition.pipeline.providers import PROVIDERS
from onnx_partition.splitting.runners import RUNNERS, runner_file

FIELDS = "key name title memory sequential single_threaded bakes_defaults unbaking_config spoiled_by"


@pytest.mark.parametrize("language", RUNNERS)
def test_a_runner_knows_the_shipped_providers_and_the_format(language):
    source = runner_file(language).read_text("utf-8")
    rows = json.loads(re.search(r'(?:R"\(|""")\s*(\[.*?\])\s*(?:\)"|""")', source, re.S)[1])
    assert rows == [
        {name: value for name in FIELDS.split() if (value := getattr(provider, name))}
        for provider in PROVIDERS.values()
    ]
    assert f"Format = {FORMAT};" in source
