from datetime import timedelta

import pytest
import typer
from msgspec.structs import replace

from events.ledger import Intent
from events.settings import Settings
from events.state import State
from services.cli import main
from services.cli.flags.cluster_autoscaler import DIFFERENCES, HONOURED, OTHERS, Renamed
from services.cli.flags.options import LogLevelFlag, NeedlessFlags, with_flags
from services.cli.flags.run import RUN_FLAGS, run_options_from
from services.cli.main import command_line
from services.common.errors import SetupError
from services.common.run_options import check_mode
from tests import reference

SEEN = []
app = typer.Typer(add_completion=False)


@app.command()
@with_flags(RUN_FLAGS)
def record(needless: NeedlessFlags = None, log_level: LogLevelFlag = "info", **flags):
    SEEN[:] = run_options_from(**flags), needless or [], log_level


COMMAND = typer.main.get_command(app)


def parse(line):
    command, *arguments = command_line(line.split())
    assert command == "run"
    COMMAND.main(arguments, standalone_mode=False)
    return SEEN


def test_the_charts_command_line_works_with_no_command():
    options, needless, level = parse(
        "--cloud-provider=aws --namespace=ops --nodes=1:5:a --nodes 0:9:b:c --logtostderr=true "
        "--stderrthreshold=info --v=4 --kubeconfig= --balance-similar-node-groups "
        "--skip-nodes-with-local-storage=False --scale-down-unneeded-time 1h30m --scan-interval=10s"
    )

    assert (options.nodes, options.lease) == (["1:5:a", "0:9:b:c"], "ops/cluster-autoscaler")
    assert (options.kubeconfig, level) == (None, "info")
    assert needless == ["logtostderr", "stderrthreshold", "scan-interval"]
    assert options.settings == Settings(
        balance_similar_node_groups=True,
        skip_nodes_with_local_storage=False,
        scale_down_unneeded_time=timedelta(minutes=90),
    )


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("--expendable-pods-priority-cutoff -5", {"expendable_pods_priority_cutoff": -5}),
        ("-max-nodes-total 3 --max_nodes_total=4", {"max_nodes_total": 4}),
        ("-alsologtostderr -scale-down-enabled=0", {"scale_down_enabled": False}),
        ("--ignore-taint a --startup-taint=b", {"startup_taint": ("a", "b")}),
        ("--max-nodes-per-scaleup=0 --scan-interval=-1s", {"max_nodes_per_scaleup": 0}),
        ("--scale-down-utilization-threshold=1.1", {"scale_down_utilization_threshold": 1.1}),
        ("--scale-down-delay-after-add -1m", {"scale_down_delay_after_add": timedelta(0)}),
        ("--max-empty-bulk-delete=3", {"max_scale_down_parallelism": 3}),
        (
            "--max-scale-down-parallelism=2 --max-empty-bulk-delete=3",
            {"max_scale_down_parallelism": 2},
        ),
        ("--min-replica-count=2 --min-replica-count=0 --scheduler-config-file=", {}),
    ],
)
def test_flags_are_read_as_go_reads_them(line, settings):
    assert parse(line)[0].settings == Settings(**settings)


@pytest.mark.parametrize("line", ["-v5", "-v 5", "-v=6", "--v 9"])
def test_a_high_verbosity_is_debug(line):
    assert parse(line)[2] == "debug"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--min-replica-count=2 --kubernetes=https://me:hunter2@h", "budget.*--kubernetes.*them"),
        ("--min-replica-count=3", "unsafe"),
        ("--leader-elect-resource-lock=endpoints", "act together"),
        ("--scan-interval=10", "--scan-interval is not valid.*duration"),
        ("--kubeconfig= postgresql://me:hunter2@h/x", "no service of that name"),
        ("--v=loud", "whole number"),
        ("--scan-interval", "needs a value"),
        ("--leader-elect false", "--flag=false"),
        ("--drain-priority-config=10", "PRIORITY:SECONDS"),
        ("--expander=grpc", "least-waste"),
        ("--leader-elect-lease-duration=10s --leader-elect-renew-deadline=10s", "under"),
        ("--leader-elect-retry-period=0", "above zero"),
        ("--cluster=prod-shadow", "go live with --cluster=prod\\."),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_cause(line, complaint):
    with pytest.raises(SetupError, match=complaint) as refusal:
        parse(line)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "lease_s"),
    [
        ("--v=1", 8),
        ("--leader-elect-renew-deadline=10s", 15),
        ("--leader-elect-lease-duration=1m", 60),
    ],
)
def test_a_deadline_meant_for_client_gos_lease_gets_that_lease(line, lease_s):
    assert parse(line)[0].lease_duration.total_seconds() == lease_s


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("--v=1", "cluster-autoscaler-status"),
        ("--leader-elect-resource-name=tidemark", "tidemark-status"),
        ("--status-config-map-name=mine", "mine"),
        ("--write-status-configmap=false", ""),
    ],
)
def test_the_status_is_named_after_the_lease(line, name):
    assert parse(line)[0].status_map == name


def test_a_shadow_has_a_log_of_its_own_and_no_log_changes_its_kind():
    assert parse("--shadow --cluster=prod")[0].cluster == "prod-shadow"
    live = State(intents={"a": Intent(1, 1)})
    shadows = replace(live, settings=Settings(shadow=True))

    for state, shadow in ((live, False), (shadows, True), (State(), True), (State(), False)):
        check_mode(state, "imported", shadow=shadow)
    for state, shadow in ((live, True), (shadows, False)):
        with pytest.raises(SetupError, match="another --cluster"):
            check_mode(state, "imported", shadow=shadow)


def test_every_flag_that_is_said_to_be_honoured_is_one_of_run():
    own = {name.removeprefix("--") for name in reference.own_flags()}
    targets = {rule.to for rule in OTHERS.values() if isinstance(rule, Renamed)}

    assert DIFFERENCES.keys() <= set(HONOURED.split()) <= own
    assert targets <= own
    assert own.isdisjoint(OTHERS)


def test_release_reads_its_flags_as_run_does():
    line = "release --clusterapi-cloud-config-authoritative --lease-resource-name x --force"
    _, *arguments = command_line([*line.split(), "--take-lease", "--scan-interval=10s"])

    with typer.main.get_command(main.app).commands["release"].make_context("", arguments) as read:
        flags = read.params

    assert (flags["cloud_config_authoritative"], flags["force"]) == (True, True)
    assert flags["lease_name"] == "x"
    assert flags["take_lease"]
