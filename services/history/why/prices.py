"""What `why group` says of a group's price."""

from services.cluster.prices import explain_price, machine_price
from services.history.why.inquiry import Answer, Inquiry


def say_prices(inquiry: Inquiry, name: str, answer: Answer) -> None:
    group = next(each for each in inquiry.cluster.groups if each.name == name)
    answer.say(f"One of its machines costs {explain_price(machine_price(group))}.")
