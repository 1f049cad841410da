"""PodTemplates, from the wire to facts."""

import msgspec
from msgspec.structs import replace

from events.observations import NamedShape
from events.provisioning_requests import PodTemplate
from services.kube.objects import Object
from services.kube.pod_specs import PodStatus
from services.kube.pods import WirePod
from services.kube.shapes import shape_of


class WirePodTemplate(Object):
    """A PodTemplate."""

    template: WirePod = msgspec.field(default_factory=WirePod)


def pod_template_fact(wire: WirePodTemplate) -> PodTemplate:
    namespace, spec = wire.metadata.namespace, wire.template.spec
    shape = shape_of(replace(wire.template.metadata, namespace=namespace), spec, PodStatus())
    sources = filter(None, (volume.persistent_volume_claim for volume in spec.volumes))
    claims = tuple(f"{namespace}/{source.claim_name}" for source in sources)
    return PodTemplate(wire.metadata.key, NamedShape(shape.name, shape), claims)
