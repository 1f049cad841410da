"""Logs what real nodes teach about their groups, so that it outlives them."""

from msgspec.structs import replace

from events.pod_roles import is_mirror
from events.records import NodeTemplate
from events.verdicts import TemplateLearned
from services.cluster.state import ClusterState
from services.scheduling.node_info import NodeInfo
from services.scheduling.volumes import ATTACHMENTS


def learned_templates(cluster: ClusterState) -> list[TemplateLearned]:
    learned = []
    for group in cluster.groups:
        if group.learned:
            sample = cluster.snapshot.node_infos[group.sample]
            likeness = _less_mirror_pods(_with_attach_limits(group.learned, sample), sample)
            if likeness != group.record.learned:
                learned.append(TemplateLearned(group.name, likeness))
    return learned


def _with_attach_limits(learned: NodeTemplate, node_info: NodeInfo) -> NodeTemplate:
    limits = {
        name: most for name, most in node_info.allocatable.items() if name.startswith(ATTACHMENTS)
    }
    return replace(learned, allocatable=learned.allocatable | limits) if limits else learned


def _less_mirror_pods(learned: NodeTemplate, node_info: NodeInfo) -> NodeTemplate:
    """Static pods come with the machine, so what they take is never there to be had."""
    if not (taken := node_info.used_by(lambda pod_class: is_mirror(pod_class.shape))):
        return learned
    left = {name: max(0, has - taken.get(name, 0)) for name, has in learned.allocatable.items()}
    return replace(learned, allocatable=left)
