"""What `why group` says of a price, a commitment, interruptions and the on-demand share."""

import math

from events.wording import counted, listed
from services.cluster.commitments import Commitments
from services.cluster.groups import GroupState
from services.cluster.prices import explain_price, machine_price
from services.cluster.spot import NO_SPOT, OnDemandShare, spot_share_of, surcharge_of
from services.cluster.state import ClusterState
from services.history.why.inquiry import Answer, Inquiry


def say_prices(inquiry: Inquiry, name: str, answer: Answer) -> None:
    cluster, group = inquiry.cluster, inquiry.group(name)
    assert group is not None
    answer.say(f"One of its machines costs {explain_price(machine_price(group))}.")
    _say_commitment(cluster, name, answer)
    _say_share(cluster, group, answer)
    interruptions, share = surcharge_of(group, cluster.state.policies, cluster.clock)
    if share:
        answer.say(
            f"It has had {counted(interruptions, 'interruption')} in the last day, so it counts as "
            f"{share:.0%} dearer when groups are compared. No cost that is shown includes that."
        )


def _say_commitment(cluster: ClusterState, name: str, answer: Answer) -> None:
    commitments = Commitments(cluster.groups, cluster.state.policies, lambda g: g.lasting_size)
    if (shared := commitments.of(name)) is None:
        return
    if shared.terms.amount == math.inf:
        answer.say("All its machines are already paid for, so it is filled first and emptied last.")
        return
    others = [each for each in shared.groups if each != name]
    answer.say(
        f"Its commitment is {shared.terms}{f', shared with {listed(others)}' if others else ''}, "
        f"and the use is {shared.used:g}. What is paid for is filled first and emptied last."
    )


def _say_share(cluster: ClusterState, group: GroupState, answer: Answer) -> None:
    state = cluster.state
    if share := OnDemandShare(state, cluster.groups, lambda each: each.lasting_size):
        kind = "on-demand" if spot_share_of(group, state.policies) == NO_SPOT else "spot"
        answer.say(
            f"It buys {kind} machines. Of all groups' {share.total} cores, {share.on_demand} are "
            f"on-demand, and {state.settings.min_on_demand_percentage:g}% must be."
        )
