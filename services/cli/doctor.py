"""`tidemark doctor`."""


def doctor() -> None:
    raise NotImplementedError
