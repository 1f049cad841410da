"""Alembic's scripts: the only way that a schema comes to exist. A migration only adds."""
