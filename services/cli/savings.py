"""`tidemark savings`."""


def savings() -> None:
    raise NotImplementedError
