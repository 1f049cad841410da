"""How the store fails. The type says what the caller should do next."""


class Misconfigured(Exception):
    """Only the operator can fix this. The message says how."""


class DatabaseDown(Exception):
    """Try again. A transaction that ends so may have committed."""


class Conflict(Exception):
    """Nothing was appended, because the log has moved on. Catch up, and decide again."""


class Diverged(Conflict):
    """What the author saw is not in this log: the database was restored or emptied."""


class Deposed(Exception):
    """The lease has run out or passed to another process. Stop leading."""
