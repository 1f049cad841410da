"""True or false, as Go's flags spell them."""

_WORDS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def parse_switch(text: str) -> bool:
    if (value := _WORDS.get(text.strip().lower())) is None:
        raise ValueError(f"{text[:40]!r} is neither true nor false")
    return value
