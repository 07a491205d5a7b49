"""Run by Alembic, on the connection that `upgrade` hands it."""

from alembic import context

from heterocell.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
