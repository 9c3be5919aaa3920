import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roadeye.core.errors import FileError
from roadeye.data.formats.text import parse_yaml, read_text


@given(st.text(st.characters(min_codepoint=32, codec="utf-8", exclude_characters="\ufeff")))
@example("Soë Rânä-Gaçtülä")
@example("灌缝")
def test_utf_8_has_priority_over_legacy_encodings(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    path.write_bytes(f"route\n{text}\n{text}\n".encode())
    assert read_text(path) == f"route\n{text}\n{text}\n"


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1252") for name in ("Münchner Straße", "Größe", "Hämäläinen", "Conceição")),
        *((name, "gbk") for name in ("连霍高速", "G30左", "缝")),
    ],
)
def test_western_and_chinese_legacy_encodings_are_distinguished(tmp_path, name, encoding):
    text = f"frame;route\r\n0.jpg;{name}\r\n1.jpg;{name}\r\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.csv") == text


def test_explicit_encoding_overrides_detection(tmp_path):
    (tmp_path / "t.csv").write_bytes("Łódź".encode("cp1250"))
    assert read_text(tmp_path / "t.csv", "cp1250") == "Łódź"
    for encoding in ("utf-8", "no-such-codec"):
        with pytest.raises(FileError, match="--encoding"):
            read_text(tmp_path / "t.csv", encoding)


def chain_anchors(count, template):
    lines = (f"k{i}: &a{i} {template.replace('@', f'*a{i - 1}')}" for i in range(1, count))
    return "\n".join(["k0: &a0 x", *lines])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (chain_anchors(30, "[@, @, @, @, @, @, @, @, @]"), "aliases expand"),
        (chain_anchors(100, "[@]"), "nested over 50"),
        ("a: " + "[" * 100_000, "nested over 50"),
        ("a: &cycle [*cycle]", "nested over 50"),
    ],
    ids=["expansion", "alias chain", "brackets", "cycle"],
)
def test_yaml_over_the_depth_or_expansion_limit_is_rejected(text, fault):
    with pytest.raises(FileError, match=f"params.yaml: .*{fault}"):
        parse_yaml(text, "params.yaml")


def test_yaml_aliases_within_the_limits_are_expanded():
    text = "a: &shared {x: 1}\nb: {<<: *shared, y: 2}"
    assert parse_yaml(text, "params.yaml") == {"a": {"x": 1}, "b": {"x": 1, "y": 2}}
