import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpufence.core.errors import UserError
from gpufence.local.manifests.mutation import as_json, as_yaml
from gpufence.local.manifests.reading import MAX_FILE_BYTES, Document, parse_manifests

TWO = "kind: A\ntext: |\n  é 😀\n  b\n---\nkind: B\n"
DATA = [{"kind": "A", "text": "é 😀\nb\n"}, {"kind": "B"}]
TEXT = st.text(max_size=12) | st.text("019.:-+_eExoyn~ <=\n\x85\u2028\ufeff", max_size=6)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return [document.data for document in parse_manifests(content)]


@pytest.mark.parametrize(
    "content",
    [
        TWO,
        TWO.replace("\n", "\r\n"),
        *(TWO.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("\ufeff" + TWO).encode("utf-16-be"),
        "\ufeff" + TWO.replace("---", "\ufeff---"),
        "---\n---\n# nothing\n---\n" + TWO + "...\n---\nnull\n",
        json.dumps(DATA, indent="\t"),
        "\n".join(map(json.dumps, DATA)).encode("utf-16"),
        "\n---\n".join(json.dumps(each, ensure_ascii=False) for each in DATA),
    ],
)
def test_every_way_of_saving_gives_the_same_documents(content):
    assert read(content) == DATA


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("2024-01-02", "2024-01-02"),
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
        ("22:22", "22:22"),
        ("=", "="),
        ("0644", 420),
        ("0o644", 420),
        ("0x1F", 31),
        ("1_000", 1000),
        ("1.10", 1.1),
        ("1e3", 1000.0),
        ("1e999", "1e999"),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("yes", True),
        ("Off", False),
        ("'no'", "no"),
        ('"007"', "007"),
        ("~", None),
    ],
)
def test_a_scalar_means_what_kubectl_reads_and_is_written_back_as_it_was(written, value):
    text = f"on: {written}\n"
    documents = parse_manifests(text.encode())
    assert repr(documents[0].data) == repr({"on": value})
    assert as_yaml(documents) == text


def test_anchors_and_merges_become_separate_copies():
    (data,) = read("a: &a {x: [1], z: 1}\nb: {z: 2, <<: [*a, {x: 0, w: !!str 3}]}\nc: *a\n")
    assert data["b"] == {"x": [1], "z": 2, "w": "3"}
    assert data["c"] == data["a"]
    assert len({id(each["x"]) for each in data.values()}) == 3


@given(st.dictionaries(TEXT, JSON, max_size=3))
def test_any_data_survives_both_output_formats(data):
    documents = [Document(data, None)]
    assert read(as_json(documents)) == [data]
    assert read(as_yaml(documents)) == [data]
    assert as_yaml(parse_manifests(as_yaml(documents).encode())) == as_yaml(documents)


def test_new_text_is_text_to_other_readers_too():
    data = {"values": ["2024-01-02", "22:22", "y", "1e3", ".inf", "=", "<<", "null", "", "4Gi"]}
    assert yaml.safe_load(as_yaml([Document(data, None)])) == data


@given(st.binary(max_size=20) | st.text("ab1:-[]{}&*!|>?,\"'<% \n\t\\", max_size=20))
def test_no_input_gives_a_traceback(content):
    try:
        documents = read(content)
    except UserError as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(each, dict) for each in documents)


LAUGHS = "a0: &a0 [ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
REFUSALS = {
    "line 2: not YAML or JSON": "a: 1\nb: c: d\n",
    "line 2 is indented with a tab": "a:\n\tb: 2\n",
    "line 1 is a Markdown fence": "```yaml\na: 1\n```\n",
    "line 1 has a no-break space": "a:\xa01\nb: 2\n",
    "line 1 is a // comment": '// note\n{\n"a": 1}',
    'line 3: the key "kind" is given twice.*---': "kind: A\nspec: {}\nkind: B\n",
    'the key "a" is given twice': '{"a": 1, "a": 2}',
    "line 1: .*render it first": "image: {{ .Values.image }}\n",
    "line 2 is not UTF-8": b"a: 1\nb: caf\xe9\n",
    r"\*a has no finished anchor": "a: &a [*a]\n",
    'the tag "!Ref"': "a: !Ref b\n",
    "document 2 is .*not a Kubernetes object": "a: 1\n---\nhello\n",
    "NaN is not a JSON number": '{"a": NaN}',
    "half of a surrogate pair": '{"a": "\\ud800"}',
    "aliases add over 8 MiB": LAUGHS,
    "line 1 has values nested more than 100": "a: " + "[" * 1_000_000,
    "values are nested more than 100": "[" * 1_000_000,
    "nested more than 100": '{"a":' * 200 + "1" + "}" * 200,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(UserError, match=message):
        read(REFUSALS[message])


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(UserError, match="larger than the limit of 32 MiB"):
        read(bytes(MAX_FILE_BYTES + 1))
