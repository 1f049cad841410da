"""Whatever is done to a valid input, a parser gives a value or a clear error, and nothing else.

`TIDEMARK_TEST_MUTANTS=100000` asks for a longer run.
"""

import gzip
import os
import random
from contextlib import suppress

import pytest

from events.entries import UnreadableEvent
from services.cli.config_file import parse_config
from services.cli.times import parse_when
from services.durations import parse_duration
from services.errors import SetupError
from services.history.plan.files import parse_objects
from services.kube.quantities import parse_quantity
from services.kube.workloads.selector_text import parse_selector
from services.policies import KEYS
from services.providers.aws import selection as aws
from services.providers.clusterapi import selection as clusterapi
from services.providers.clusterapi.templates import _pairs, _parse_taints
from services.providers.options import parse_nodes_flag, parse_options
from services.roller_coordinator import Roller
from store import archive
from store.errors import Misconfigured
from store.urls import parse_database_url
from tests.unit.builders import Cluster, shape
from tests.unit.history.recorded import packed

MUTANTS = int(os.environ.get("TIDEMARK_TEST_MUTANTS", "300"))
CLEAR = (ValueError, SetupError, Misconfigured, UnreadableEvent)
SPLINTERS = [
    *" \t\n\r\0-+*/.,:;=!%#&?@[]{}()<>|'\"\\~_eELWTZ0179",
    *("\ufeff", "\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "\N{KELVIN SIGN}", "İ"),
    *("nan", "inf", "1e99", "9" * 12, "9" * 5000, "0001", "9999", "../", "*/0", "!!", "&a ", "*a"),
]
TAGS = [
    *("true", "2", "25%", "90m", "0.19", "Mon-Fri 22:00-06:00 Europe/Berlin + 1:00-2:00"),
    *("5 x cpu=1 memory=2Gi", "5 like default/app=web", "2 from 0 8 1-31 * 1-5 for 10h"),
    "5 from */5 8 * jan mon#2 to 0 18 L * * America/New_York",
]
CONFIG = "defaults:\n  roll: yes\ngroups:\n  'a-*':\n    schedules: [1 from * * * * * for 1h]\n"
MANIFEST = "kind: List\nitems:\n- {kind: Pod, metadata: {name: a, x: 2020-01-01}, y: [1.5, ~]}\n---"
PARSERS = {
    "quantity": (parse_quantity, ["1500m", "16Gi", "1e3", ".5"]),
    "duration": (parse_duration, ["1h30m", "0.5s", "30d"]),
    "time": (parse_when, ["2030-01-01 03:10:00 +02:00", "yesterday 23:59", "-2h", "2h ago", "41"]),
    "selector": (parse_selector, ["app=web,tier in (a,b),!old,x!=y"]),
    "nodes": (parse_nodes_flag, ["0:5:workers"]),
    "aws discovery": (aws._parse_discovery, ["asg:tag=a=b,c"]),
    "cluster api discovery": (
        lambda text: clusterapi.Selection([], [text]),
        ["clusterapi:namespace=a,clusterName=b,x=y"],
    ),
    "cluster api nodes": (lambda text: clusterapi.Selection([text], []), ["0:5:MachineSet/a/b"]),
    "labels": (_pairs, ["a=b,c/d=e"]),
    "taints": (_parse_taints, ["a=b:NoSchedule,c:NoExecute"]),
    "options": (lambda text: parse_options({"scaledownutilizationthreshold": text}), ["0.5"]),
    "database": (parse_database_url, ["postgresql://u:p@host:5432/db?sslmode=require", "a.db"]),
    "settings file": (lambda text: parse_config(text.encode()), [CONFIG]),
    "manifests": (lambda text: parse_objects(text.encode()), [MANIFEST, '{"kind": "Pod"} [1]']),
    **{f"tag {key}": (parse, TAGS) for key, parse in KEYS.items()},
}


def mutated(rng, text):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 1, 1, 5])
        text = (
            text[:start]
            + rng.choice(["", text[start:end] * 2, *rng.choices(SPLINTERS, k=4)])
            + text[end:]
        )
    return text


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_gives_a_value_or_a_clear_error(name):
    (parse, examples), rng = PARSERS[name], random.Random(name)
    for _ in range(MUTANTS):
        text = mutated(rng, rng.choice(examples))
        try:
            parse(text)
        except CLEAR as error:
            # Python's own complaints name neither the cause nor the fix.
            assert type(error) in CLEAR, text
            assert not str(error).startswith(("invalid literal", "could not conv", "Exceeds")), text
            assert str(error), text


def test_no_tag_that_parses_stops_a_decision():
    rng, decided = random.Random(0), 0
    for _ in range(MUTANTS * 3):
        key, text = rng.choice(list(KEYS)), mutated(rng, rng.choice(TAGS))
        try:
            KEYS[key](text.strip())
        except ValueError:
            continue
        cluster = Cluster(check_cold=False)
        tags = {"roll": "true", "consolidate": "true", "price": text, key: text}
        [node, _] = cluster.group(nodes=2, tags=tags)
        cluster.change("machines", node, outdated=True)
        cluster.pods(shape(3), on=node)
        cluster.pods(shape(3), 2)

        assert cluster.floors()["a"] >= 3, (key, text)
        for _ in range(2):
            cluster.append(*Roller().decide(cluster.state, cluster.now).events)
        decided += 1
    assert decided > 10


def test_a_damaged_export_is_read_or_refused(tmp_path):
    rng, whole, path = random.Random(0), gzip.decompress(packed()).decode(), tmp_path / "log.jsonl"
    refused = 0
    for _ in range(MUTANTS // 3):
        path.write_text(mutated(rng, whole))
        with suppress(Misconfigured, UnreadableEvent), archive.read(path) as file:
            list(file.entries()), list(file.rows())
            continue
        refused += 1
    assert refused > MUTANTS // 6
