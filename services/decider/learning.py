"""Logs what real nodes teach about their groups, so that it outlives them."""

from msgspec.structs import replace

from events.pod_roles import is_mirror
from events.records import Likeness
from events.verdicts import LikenessLearned
from services.cluster.state import Census
from services.scheduling.node_info import Site
from services.scheduling.volumes import ATTACHMENTS


def learned_likenesses(census: Census) -> list[LikenessLearned]:
    learned = []
    for fleet in census.fleets:
        if fleet.likeness:
            sample = census.snapshot.sites[fleet.sample]
            likeness = _less_mirror_pods(_with_attach_limits(fleet.likeness, sample), sample)
            if likeness != fleet.record.likeness:
                learned.append(LikenessLearned(fleet.name, likeness))
    return learned


def _with_attach_limits(likeness: Likeness, site: Site) -> Likeness:
    limits = {name: most for name, most in site.allocatable.items() if name.startswith(ATTACHMENTS)}
    return replace(likeness, allocatable=likeness.allocatable | limits) if limits else likeness


def _less_mirror_pods(likeness: Likeness, site: Site) -> Likeness:
    """Static pods come with the machine, so what they take is never there to be had."""
    if not (taken := site.used_by(lambda kind: is_mirror(kind.shape))):
        return likeness
    left = {name: max(0, has - taken.get(name, 0)) for name, has in likeness.allocatable.items()}
    return replace(likeness, allocatable=left)
