"""Whether a pod is a member of a gang, and how large that gang is."""

from events.apis import ApiStatus
from events.gangs import GangRef
from events.shapes import Shape
from events.state import State


def min_count_of(state: State, gang: GangRef) -> int | None:
    """None if the gang's PodGroup is not known."""
    if (pod_group := state.pod_groups.get(gang.pod_group)) is None:
        return None
    return pod_group.by_part.get(gang.part) if gang.part else pod_group.min_count


def may_be_gang_member(state: State, shape: Shape) -> bool:
    """Volcano gives every pod a PodGroup, and one that needs a single pod is no gang."""
    if (gang := shape.gang) is None:
        return False
    if (min_count := min_count_of(state, gang)) is not None:
        return min_count > 1
    api = state.apis.get(gang.api)
    is_known = api is not None and api.status in (ApiStatus.SERVED, ApiStatus.ABSENT)
    return not is_known or gang.pod_group in state.problems
