"""Takes, renews and releases a cooperating tool's claim, for `tidemark claim` and over NATS."""

from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

import msgspec

from events.entries import Entry, encode
from events.intents import ClaimEnded, ClaimRenewed, ClaimTaken
from services.app.submission import MakeEvent, receipt, submit
from services.common.parsing import parse_text
from services.common.times import parse_duration
from services.roller_coordinator import requests
from services.runtime.follower import Follower
from store.bus import Bus, RequestBus
from store.errors import Conflict, DatabaseDown
from store.log import Signature

MOST_BYTES = 4096


class ClaimRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The JSON that a cooperating tool sends on `tidemark.<cluster>.request.claim`."""

    group: str
    owner: str
    action: Literal["take", "renew", "release"] = "take"
    extra: Annotated[int, msgspec.Meta(ge=1)] = 1
    length: str = msgspec.field(default="30m", name="for")
    why: str = ""

    def event_maker(self) -> MakeEvent:
        """Raises `ValueError` for a malformed field."""
        owner, why = parse_text(self.owner), self.why and parse_text(self.why)
        return claim_maker(self.action, owner, self.extra, parse_duration(self.length), why)


def claim_maker(action: str, owner: str, extra: int, length: timedelta, why: str) -> MakeEvent:
    reason = why or "a cooperating tool"
    makers: dict[str, MakeEvent] = {
        "take": partial(
            requests.take_claim, owner=owner, extra=extra, length=length, reason=reason
        ),
        "renew": partial(requests.renew_claim, owner=owner, length=length),
        "release": partial(requests.release_claim, owner=owner),
    }
    return makers[action]


def claim_receipt(entry: Entry) -> dict[str, object]:
    event = entry.event
    assert isinstance(event, ClaimTaken | ClaimRenewed | ClaimEnded)
    until = event.claim.until if isinstance(event, ClaimTaken) else getattr(event, "until", None)
    return {"ok": True, **receipt(entry), "until": until}


async def serve_claims(bus: Bus, follower: Follower) -> None:
    async def respond(data: bytes) -> bytes:
        try:
            if len(data) > MOST_BYTES:
                raise ValueError(f"a request is at most {MOST_BYTES} bytes")
            request = msgspec.json.decode(data, type=ClaimRequest)
            signature = Signature(f"tool:{request.owner}", request.why)
            entry = await submit(follower, request.group, request.event_maker(), signature)
            return encode(claim_receipt(entry))
        except (msgspec.DecodeError, ValueError, requests.Declined, Conflict) as error:
            return encode({"ok": False, "error": str(error)})
        except DatabaseDown:
            return encode({"ok": False, "error": "The database is down. Send the request again."})

    if isinstance(bus, RequestBus):
        await bus.serve(follower.log.cluster, "claim", respond)
