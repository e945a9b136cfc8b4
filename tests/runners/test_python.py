"""Python's Pipeline on the shared pipelines, on the CPU. tests/lab/test_runners.py has the rest."""

import pytest

from tests.runners import driver, pipelines


@pytest.mark.parametrize("name", pipelines.CASES)
def test_a_shared_pipeline(tmp_path, name):
    cases = pipelines.write_cases(tmp_path, "cpu", [name])
    pipelines.check(cases[name], driver.run_case(pipelines.job(cases)[name]), "cpu")
