"""`tidemark pause`, `resume` and `scale`."""


def pause() -> None:
    raise NotImplementedError


def resume() -> None:
    raise NotImplementedError


def scale() -> None:
    raise NotImplementedError
