"""The body of a request to the webhook: a CloudEvent, plain JSON, or a message for Slack."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from events.concerns import Severity
from events.notifications import ConcernCleared, ConcernRaised, Notification
from events.rolls import RollStarted, RollStep
from services.common.times import utc
from services.common.webhook import WebhookFormat
from services.explanations.news import news_of

LONGEST_TEXT = 2000
"""Slack refuses a section of over 3,000 characters."""
LONGEST_PREVIEW = 300

_ICONS = {Severity.CRITICAL: ":rotating_light:", Severity.WARNING: ":warning:", None: ""}
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Format(NamedTuple):
    """How notifications are put into one request."""

    content_type: str
    most: int
    """How many notifications one request can hold."""
    content: Callable[[str, Sequence[Notification]], dict[str, Any]]

    def body(self, cluster: str, batch: Sequence[Notification]) -> bytes:
        return msgspec.json.encode(self.content(cluster, batch))


def _cloud_event(cluster: str, batch: Sequence[Notification]) -> dict[str, Any]:
    """CloudEvents 1.0, in the structured mode of its HTTP binding."""
    [notification] = batch
    event, news = notification.event, news_of(notification)
    data = {
        "cluster": cluster,
        "group": news.group or None,
        "severity": news.severity or "info",
        "summary": _cut(news.summary, LONGEST_TEXT),
        "fix": _cut(news.fix, LONGEST_TEXT) or None,
        "author": notification.author,
    }
    subject = news.group
    if isinstance(event, ConcernRaised | ConcernCleared):
        subject = event.concern.key.rstrip("/")
        data |= {"kind": event.concern.kind, "subject": event.concern.subject or None}
    elif isinstance(event, RollStarted | RollStep):
        data["roll"] = event.id
    elif notification.order:
        data["order"] = notification.order.id
    return {
        "specversion": "1.0",
        "id": notification.id,
        "source": f"/tidemark/{quote(cluster, safe='')}",
        "type": f"dev.tidemark.{news.topic}",
        # An attribute may not be empty, nor hold a control character.
        **({"subject": "".join(filter(str.isprintable, subject))} if subject else {}),
        "time": notification.at,
        "datacontenttype": "application/json",
        "data": data,
    }


def _plain_json(cluster: str, batch: Sequence[Notification]) -> dict[str, Any]:
    """One flat object, for a receiver that takes only `application/json`."""
    event, [notification] = _cloud_event(cluster, batch), batch
    topic = news_of(notification).topic
    return {"id": notification.id, "topic": topic, "time": notification.at, **event["data"]}


def _slack_message(cluster: str, batch: Sequence[Notification]) -> dict[str, Any]:
    """Names and reasons go only where Slack reads no markup, so none can mention or link."""
    blocks: list[dict[str, Any]] = []
    for notification in batch:
        news = news_of(notification)
        label = f"{_ICONS[news.severity]} *{news.severity or news.topic}*".strip()
        own_words = {"type": "mrkdwn", "text": label, "verbatim": True}
        place = _plain(f"{cluster} \N{MIDDLE DOT} {utc(notification.at)}")
        blocks += [
            {"type": "context", "elements": [own_words, place]},
            {"type": "section", "text": _plain(f"{news.summary}\n{news.fix}".rstrip())},
        ]
    preview = "\n".join(
        _cut(f"{cluster}: {news_of(each).summary}", LONGEST_PREVIEW) for each in batch
    )
    return {
        "text": preview.translate(_SLACK_ESCAPES),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": blocks,
    }


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text), "emoji": False}


def _escaped(text: str) -> str:
    """Cut so that it fits once escaped, and never inside an escape."""
    most = LONGEST_TEXT
    while len(escaped := _cut(text, most).translate(_SLACK_ESCAPES)) > LONGEST_TEXT:
        most = most * 3 // 4
    return escaped


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"


FORMATS = {
    WebhookFormat.CLOUDEVENTS: Format(
        "application/cloudevents+json; charset=utf-8", 1, _cloud_event
    ),
    WebhookFormat.JSON: Format("application/json; charset=utf-8", 1, _plain_json),
    WebhookFormat.SLACK: Format("application/json; charset=utf-8", 10, _slack_message),
}
