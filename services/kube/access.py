"""Asks the API server what the credentials may do."""

from collections.abc import Mapping

from services.kube.client import Kube
from services.kube.objects import Wire

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class _ReviewStatus(Wire):
    """A SelfSubjectAccessReview's status."""

    allowed: bool = False


class _Review(Wire):
    """A SelfSubjectAccessReview."""

    status: _ReviewStatus


async def may(kube: Kube, attributes: Mapping[str, str]) -> bool:
    review = await kube.ask(REVIEWS, {"spec": {"resourceAttributes": attributes}}, _Review)
    return review.status.allowed
