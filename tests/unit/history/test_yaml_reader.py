import pytest

from services.common.yaml_reader import KIB, Limits, json_value, read_documents

LIMITS = Limits(size=64 * KIB, depth=5, aliased=64 * KIB, if_too_large="split it")
MERGES = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)


def read(text):
    return [json_value(each) for each in read_documents(text, LIMITS)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("#" * 70_000, "more than 64 KiB of YAML; split it"),
        ("a:\n  b: [[[[1]]]]", "too deeply at line 2; .* more than 5 deep"),
        ("- " * 30_000, "more than 5 deep"),
        ("{" * 60_000, "more than 5 deep"),
        (MERGES, "aliases that expand to over 64 KiB"),
        ("a: &a {<<: *a}", "before its anchor has ended"),
        ("a: &a 1\n---\nb: *a", "line 3: found undefined alias"),
        ("a: 1\nb: {<<: 2}", "line 2: expected a mapping"),
        ("a: !!int [1]", "line 1: expected a scalar"),
        ("a: \x00", "control characters"),
    ],
    ids=range(10),
)
def test_input_that_is_malformed_or_past_a_limit_is_refused_with_the_cause(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        read(text)


def test_nesting_up_to_the_limit_is_read():
    assert read("[[[[[1]]]]]") == [[[[[[1]]]]]]


def test_an_anchor_may_be_used_again():
    assert read("[&a 1, *a, &a 2, *a]") == [[1, 1, 2, 2]]


def test_no_tag_makes_anything_but_json():
    text = "[!!binary aGk=, !!set {a}, !!python/name:os.getcwd x, !!int x, !!bool x, !!str 1]"

    assert read(text) == [["aGk=", {"a": None}, "x", "x", "x", "1"]]
