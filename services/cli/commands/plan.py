"""`tidemark plan`."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from events.settings import Policies
from services.cli.commands import run
from services.cli.flags import options
from services.cli.flags.options import flags_of, with_flags
from services.cli.flags.settings import settings_from
from services.cli.output.logs import configure_logs
from services.cli.output.terminal import know_groups, progress, say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from services.forecast.plan.dump import Dump
    from services.forecast.plan.planner import Question

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE...", help="kubectl's YAML or JSON, manifests, folders, or -."),
]
# No environment variable: files must not be laid over a live cluster by accident.
Kubeconfig = Annotated[
    str | None,
    options.typed_flag(
        "kubeconfig", "Read this cluster. No writes.", metavar="FILE", **options.AS_OPTIONAL
    ),
]
DefaultNamespace = Annotated[
    str, typer.Option("--default-namespace", help="For objects that name none.", **options.AS_NAME)
]


@with_flags([each for each in flags_of(run.run) if each.name != "service"], hidden=True)
def plan(
    files: Files = None,
    kubeconfig: Kubeconfig = None,
    default_namespace: DefaultNamespace = "default",
    as_json: options.AsJson = False,
    **flags: Any,
) -> None:
    """Show what would be bought and removed, and its cost, if these manifests were applied.

    It takes every flag of `tidemark run`, such as --nodes, --config and --expander, so a
    Deployment's arguments can be pasted in. `tidemark run --help` and the manual's reference
    list them.
    """
    from services.app.garbage_collection import ease_collector
    from services.cli.output.plan import say_plan
    from services.forecast.plan.planner import make_plan

    configure_logs()
    ease_collector()
    question = _question(_read(files or (), default_namespace), kubeconfig, flags)
    with progress("Planning"):
        made = asyncio.run(make_plan(question))
    know_groups(made.groups)
    (say_json if as_json else say_plan)(made)


def _question(dump: "Dump", kubeconfig: str | None, flags: Mapping[str, Any]) -> "Question":
    from services.forecast.plan.planner import Live, Question
    from services.providers.installed import installed_provider
    from services.runtime.config_file import read_config

    settings, live = settings_from(flags), None
    if kubeconfig:
        from services.kube import http

        live = Live(http.connect, kubeconfig, flags["cloud_config"], bool(flags["regional"]))
    elif flags["cloud_provider"] != "clusterapi":
        raise SetupError(
            f"The groups of --cloud-provider={flags['cloud_provider']} are not Kubernetes objects, "
            "so no file holds them. Add --kubeconfig to read them live."
        )
    if not (dump or live):
        cause = next(
            (
                f"Left out: {name}: {why}{'.' * (why[-1] not in '.?')} "
                for name, why in dump.set_aside.items()
            ),
            "",
        )
        raise SetupError(
            f"{cause}There is nothing to plan. Give the output of `kubectl get -o yaml`, "
            "or --kubeconfig."
        )
    return Question(
        dump,
        installed_provider(flags["cloud_provider"]),
        datetime.now(UTC),
        settings,
        live,
        flags["nodes"] or (),
        flags["discovery"] or (),
        flags["namespace"],
        read_config(flags["config"]) if flags["config"] else Policies(),
    )


def _read(files: Sequence[str], default_namespace: str) -> "Dump":
    from services.forecast.plan.dump import Dump
    from services.forecast.plan.files import expand, read_objects

    dump, names = Dump(default_namespace), expand(files)
    with progress("Reading") as advance:
        for done, name in enumerate(names):
            advance(done, len(names))
            dump.add("standard input" if name == "-" else name, read_objects(name))
    return dump
