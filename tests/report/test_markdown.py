from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onnx_partition import analyze
from onnx_partition.report.markdown import analysis_markdown, escape, markdown_table
from tests.report.models import hostile

parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
pieces = [*"a \\`*_[]()<>|~&!#@:", "&amp;", "://", "www."]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(pieces), max_size=12).map(lambda parts: f"a{''.join(parts)}z"))
@example("a@b\\|z")
def test_a_name_stays_the_text_of_its_own_cell(name):
    tokens = parser.parse("\n".join(markdown_table(([["name", "next"], [name, "end"]], "<<"))))
    *_, cell, neighbour = (token for token in tokens if token.type == "inline")
    assert neighbour.content == "end"
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in cell.children).replace("'", "`") == name


def test_a_command_in_our_own_words_is_code():
    assert escape("Try `partition rewrite --dim`: a_b `x`y") == r"Try `partition rewrite --dim`: a\_b \`x\`y"


def test_a_hostile_model_adds_no_markup_and_mentions_nobody(tmp_path):
    tokens = parser.parse("\n".join(analysis_markdown(analyze(hostile(tmp_path)), everything=True)))
    children = [child for token in tokens for child in token.children or ()]
    assert not {"html_inline", "link_open", "image"} & {child.type for child in children}
    assert {child.type for child in children if "@you" in child.content} == {"code_inline"}
    assert all(
        token.content.startswith(("<details>", "</details>"))
        for token in tokens
        if token.type == "html_block"
    )
