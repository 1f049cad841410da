import ast
import json
from pathlib import Path

from services.providers import aws
from services.providers.aws.api import is_read
from services.providers.aws.groups import ORIGINAL_DESIRED
from services.providers.aws.protection import MARK
from services.sandbox.aws.operations import OPERATIONS

STATEMENTS = json.loads(Path(__file__).parents[3].joinpath("deploy/iam/policy.json").read_text())[
    "Statement"
]
VERBS = ("Describe", "Get", "Set", "Terminate", "Create", "Delete", "Update", "Suspend", "Resume")


def operations_in_the_source():
    trees = [ast.parse(path.read_text()) for path in Path(aws.__file__).parent.glob("*.py")]
    constants = {n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant)}
    words = {each for each in constants if isinstance(each, str) and each.isalpha()}
    return {w for w in words if w.startswith(VERBS) and w not in VERBS}


def test_the_policy_allows_exactly_the_calls_that_the_provider_makes():
    allowed = {tuple(action.split(":")) for each in STATEMENTS for action in each["Action"]}

    assert {operation for _, operation in allowed} == operations_in_the_source()
    assert allowed == set(OPERATIONS)


def test_every_write_is_confined_to_the_clusters_groups_and_to_two_tags():
    writing = [s for s in STATEMENTS if not all(is_read(a.split(":")[1]) for a in s["Action"])]
    [tagging] = [each for each in writing if "autoscaling:CreateOrUpdateTags" in each["Action"]]

    assert all("Null" in each["Condition"] for each in writing)
    keys = tagging["Condition"]["ForAllValues:StringEquals"]["aws:TagKeys"]
    assert keys == [ORIGINAL_DESIRED, MARK]
