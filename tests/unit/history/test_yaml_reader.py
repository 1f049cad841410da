import random

import pytest

from services.common.yaml_reader import KIB, Limits, json_value, read_documents, read_plain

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


def test_the_quick_reader_gives_the_same_values_or_declines():
    words = [
        "a",
        "b",
        "1",
        "0.5",
        "3.0",
        "'1'",
        "yes",
        "~",
        "''",
        "",
        "<<",
        "&x a",
        "*x",
        "!!str 1",
    ]
    rng, same = random.Random(0), 0

    def text(depth):
        parts = range(rng.randrange(3))
        return rng.choice(
            [
                lambda: rng.choice(words),
                lambda: f"[{', '.join(text(depth + 1) for _ in parts)}]",
                lambda: f"{{{', '.join(f'{text(6)}: {text(depth + 1)}' for _ in parts)}}}",
            ][: 3 if depth < 6 else 1]
        )()

    for _ in range(1000):
        written = f"{text(0)}\n---\n{text(0)}"
        if (quick := read_plain(written, LIMITS)) is not None:
            assert repr(quick) == repr(read(written)), written
            same += 1
    assert 300 < same < 900


@pytest.mark.parametrize(
    "text", ["#" * 70_000, "[[[[[[1]]]]]]", "a: 1\na: 2", "a: \x00", "[a]: 1"], ids=range(5)
)
def test_the_quick_reader_declines_what_needs_a_closer_look(text):
    assert read_plain(text, LIMITS) is None
