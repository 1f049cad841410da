"""`tidemark release`."""


def release() -> None:
    raise NotImplementedError
