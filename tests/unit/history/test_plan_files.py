import json

import pytest
import yaml

from services.common.errors import SetupError
from services.forecast.plan import files
from services.forecast.plan.files import parse_objects, read_objects
from tests.unit.history.dumps import group, running

OBJECTS = [*group(nodes=1), *running("wéb", "workers-0")]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
YAML = yaml.safe_dump(LIST, allow_unicode=True)
JSON = json.dumps(LIST, indent=2)
FORMS = {
    "a YAML list": YAML.encode(),
    "a JSON list": JSON.encode(),
    "many documents": f"---\n# Source: a\n---\n{yaml.safe_dump_all(OBJECTS)}---\n".encode(),
    "documents with no ---": "".join(map(yaml.safe_dump, OBJECTS)).encode(),
    "JSON values in a row": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "a bare array": json.dumps(OBJECTS).encode(),
    "counts written as 1.0": JSON.replace('"replicas": 1', '"replicas": 1.0').encode(),
    "a BOM": JSON.encode("utf-8-sig"),
    "CRLF": YAML.replace("\n", "\r\n").encode(),
    "UTF-16": YAML.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": JSON.encode("utf-16-be"),
}
BOMB = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30)
)
REFUSED = {
    "aliases that expand": BOMB.encode(),
    "before its anchor has ended": b"a: &a [*a]",
    "nested more than 100 deep": b"a: " + b"[" * 101 + b"]" * 101,
    "nested more deeply": b"[" * 100_000,
    "not valid YAML at line 2": b"kind: Pod\n\tspec: {}",
    "at line 1: it is a code fence": b"```yaml\nkind: Pod\n```",
    "at line 1: it has a no-break space": "kind:\xa0Pod\nspec: {}".encode(),
    "not valid JSON at line": JSON[:-200].encode(),
    "begins with a comment": f"// mine\n{JSON}".encode(),
    "cut short": YAML[: YAML.index("- apiVersion: v1\n  kind: Pod")].encode(),
    "render it first": b"kind: Pod\nname: {{ .Values.name }}",
    "no Kubernetes objects": b"NAME    READY   STATUS\nweb-1   1/1     Running\n",
    "not text": b"\x1f\x8b\x08\x00\xff",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(form):
    assert json.dumps(parse_objects(FORMS[form]), sort_keys=True) == json.dumps(
        OBJECTS, sort_keys=True
    )


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_by_name_with_its_cause(cause, tmp_path):
    (path := tmp_path / "dump.yaml").write_bytes(REFUSED[cause])

    with pytest.raises(SetupError, match=f"dump.yaml .*{cause}"):
        read_objects(str(path))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "dump.json").open("wb") as file:
        file.truncate(files.MOST_BYTES + 1)

    with pytest.raises(SetupError, match="larger than 256 MiB"):
        read_objects(str(path))


def test_yaml_is_read_as_kubectl_reads_it():
    text = """
    kind: Pod
    base: &base {cpu: 0.5, on: yes}
    merged: {<<: *base, cpu: 2, gone: null}
    texts: [2030-01-01, "1", 12:30, =, 1e3]
    """

    [found] = parse_objects(text.encode())

    assert found["merged"] == {"cpu": 2, "on": True}
    assert found["texts"] == ["2030-01-01", "1", "12:30", "=", "1e3"]


def test_the_items_of_the_api_servers_own_list_take_its_kind():
    listed = b'{"apiVersion": "v1", "kind": "PodList", "items": [{"spec": null}]}'

    assert parse_objects(listed) == [{"apiVersion": "v1", "kind": "Pod"}]
