import pytest

from events.settings import Policies
from services.common.errors import SetupError
from services.policies import SCHEMAS
from services.runtime.config_file import ConfigFile, parse_config

CLEAN = """\
defaults:
  max-node-age: 30d
groups:
  "workers-*":
    roll: true
    maintenance-windows:
      - 22:00-23:00
      - Sat 1:00-2:00
"""
ALIASES = ", ".join(f"g{number}: *a" for number in range(200))
READ = Policies(
    {"max-node-age": "30d"},
    {"workers-*": {"roll": "true", "maintenance-windows": "22:00-23:00; Sat 1:00-2:00"}},
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        f"---\n# mine\n{CLEAN}---\n".encode(),
        CLEAN.replace("true", "Yes").replace("max-node-age", "Max_Node_Age").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert parse_config(saved) == READ


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("defaults: {max-surg: 1}", "defaults.max-surg is no key .* did you mean max-surge"),
        ("groups: {a: {max-surge: lots}}", "groups.a.max-surge: 'lots' is neither"),
        ("defaults: {roll: true, roll: false}", "roll twice"),
        ("defaults: [roll]", "defaults should be lines"),
        ("defaults:\n\troll: true", "line 2 is not valid YAML: it has a tab"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 300_000, "more than 256 KiB"),
        (f"defaults: {{schedules: [&a {'x' * 4000}{', *a' * 9}]}}", "longer than 4096"),
        (f"groups: {{a: &a {{schedules: '{';' * 4000}'}}, {ALIASES}}}", "aliases expand"),
    ],
    ids=range(9),
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_config(text.encode())


def test_a_slip_is_named_in_utf_16_too():
    with pytest.raises(ValueError, match="line 2 is not valid YAML: it is a code fence"):
        parse_config("defaults:\n```".encode("utf-16"))


def test_a_value_pasted_from_a_web_page_reads_as_if_typed():
    typed = "defaults:\n  headroom: 5_x_cpu=1\n  maintenance-windows: Sat_1:00-2:00_UTC"
    plain, pasted = (parse_config(typed.replace("_", space).encode()) for space in " \xa0")

    assert [each.parse(pasted.defaults) for each in SCHEMAS] == [
        each.parse(plain.defaults) for each in SCHEMAS
    ]


def test_a_bad_edit_keeps_the_last_good_settings_and_only_a_first_start_is_refused(tmp_path):
    path = tmp_path / "tidemark.yaml"
    path.write_text(CLEAN)
    config = ConfigFile(str(path))
    good = config.read(Policies())
    path.write_text("defaults: {roll: maybe}")

    kept = config.read(good)

    assert (kept.defaults, kept.groups) == (READ.defaults, READ.groups)
    assert "defaults.roll" in kept.error
    config.check(kept)
    with pytest.raises(SetupError, match=r"defaults\.roll"):
        config.check(Policies())


def test_a_file_that_is_caught_empty_in_mid_save_keeps_the_last_good_settings(tmp_path):
    (path := tmp_path / "tidemark.yaml").write_text("")
    config = ConfigFile(str(path))

    assert config.read(Policies()) == Policies()
    assert config.read(READ).groups == READ.groups

    path.write_text("{}")
    assert config.read(READ) == Policies()
