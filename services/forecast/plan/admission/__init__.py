"""What the API server of Kubernetes 1.34 adds to a new pod or claim, and when it refuses one."""


class Refused(Exception):
    """The API server would not create the object. The text says why, and follows a colon."""
