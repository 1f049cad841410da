"""Which pods keep their node. The first rule that applies decides, as in Cluster Autoscaler."""

from events.cluster import Pod
from events.pod_roles import is_expendable
from events.reasons import Rule
from events.settings import Settings
from services.common.clock import Clock
from services.scheduling.pod_classes import PodClass

KNOWN_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet")


def firm_blocker(pod_class: PodClass, budgets: int, settings: Settings) -> Rule | None:
    """What keeps a node even from being replaced."""
    shape = pod_class.shape
    if shape.safe_to_evict == "false":
        return Rule.NOT_SAFE_TO_EVICT
    if not pod_class.moves:
        return None
    if budgets > 1:
        return Rule.TWO_BUDGETS  # The Eviction API refuses such a pod, whatever they allow.
    if shape.unmodelled:
        return Rule.UNMODELLED
    if is_expendable(shape, settings):
        return None
    if shape.safe_to_evict == "on-completion":
        return Rule.AWAITS_COMPLETION
    return None if shape.controller or shape.safe_to_evict == "true" else Rule.NO_CONTROLLER


def soft_blocker(
    pod: Pod, pod_class: PodClass, budgets: int, settings: Settings, clock: Clock
) -> Rule | None:
    """What keeps a node from being removed only to save money."""
    shape = pod_class.shape
    if not pod_class.moves or shape.safe_to_evict == "true":
        return None
    if shape.controller == "Job":
        # An eviction throws its work away and counts against backoffLimit, whatever its priority.
        return Rule.UNFINISHED_JOB
    if is_expendable(shape, settings):
        return None
    if (
        settings.skip_nodes_with_custom_controller_pods
        and shape.controller not in KNOWN_CONTROLLERS
    ):
        return Rule.CUSTOM_CONTROLLER
    if settings.skip_nodes_with_system_pods and shape.namespace == "kube-system" and not budgets:
        is_young = clock.within(settings.blocking_system_pod_distruption_timeout, pod.created)
        return Rule.SYSTEM_POD if is_young else None
    if settings.skip_nodes_with_local_storage and shape.local_storage:
        return Rule.LOCAL_STORAGE
    return None
