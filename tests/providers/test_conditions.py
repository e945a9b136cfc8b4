import pytest

from onnx_partition.providers.conditions import compile_condition


class Known:
    version = 11

    def rank(self, slot):
        return {0: 4}.get(slot)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("version >= 11 and rank(0) == 4", True),
        ("[slot for slot in range(3) if rank(slot) is None]", [1, 2]),
        ("rank(1) > 2", False),
        ("rank(1) <= 2", False),
        ("any(version == 3 for version in (3,))", True),
    ],
)
def test_a_condition_reads_facts_and_is_false_on_the_unknown(text, value):
    assert compile_condition(text)(Known()) == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("op.lower()", "Attribute is not allowed"),
        ("open('file')", "unknown name 'open'"),
        ("_node", "unknown name '_node'"),
        ("lambda: 1", "Lambda is not allowed"),
        ("2 ** 99", "Pow is not allowed"),
        ("rank(0", "not an expression"),
    ],
)
def test_anything_beyond_the_subset_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        compile_condition(text)
