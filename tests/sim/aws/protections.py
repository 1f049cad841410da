"""An operator's scale-in protection: Tidemark must neither lift it nor end the instance."""

from services.providers.aws.protection import ID_SUFFIX, MARK
from tests.sim.checks.violation import Rule, Violation


class Protections:
    def __init__(self, sim, cloud):
        self._sim, self._cloud = sim, cloud
        self._kept = []
        self._written_late = []
        """The groups in which a late write may have left protection that no tag lists."""

    def protect_as_operator(self, instance):
        """Whether that changed anything. It cannot show on an instance that Tidemark protects."""
        if instance.protected or instance.state != "InService" or _is_listed(instance):
            return False
        instance.protected = True
        self._kept.append(instance)
        self._cloud.change(instance.group)
        return True

    def judge(self, call, group, params, *, raced, is_late):
        if is_late and group not in self._written_late:
            self._written_late.append(group)
        for instance in [each for each in self._kept if each.group is group]:
            is_ended = params.get("InstanceId") == instance.id
            if not (is_ended or _is_listed(instance) or not instance.protected):
                continue
            self._kept.remove(instance)
            if not raced:
                detail = f"{call.process} overrode an operator's protection of {instance.id}"
                self._sim.loop.fail(Violation(Rule.VETO, f"{detail}, with {call.write}"))
            elif group not in self._written_late:
                self._written_late.append(group)

    def lift_operators(self):
        while self._kept:
            self._lift(self._kept.pop())

    def lift_orphans(self):
        for group in self._written_late:
            for instance in group.counted:
                if instance.protected and not _is_listed(instance):
                    self._lift(instance)

    def _lift(self, instance):
        instance.protected = False
        self._cloud.change(instance.group)


def _is_listed(instance):
    return instance.id[-ID_SUFFIX:] in instance.group.tags.get(MARK, "")
