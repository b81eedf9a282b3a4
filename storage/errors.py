"""What a store raises. The texts are safe to show."""

from mapping.model.errors import UserError


class StoreError(UserError):
    """The store cannot be used just now. The transaction was kept whole or not at all, and trying again is safe."""


class StoreAwayError(StoreError):
    """No server answers at the store's address."""


class WorkerAwayError(StoreError):
    """A worker of a cluster does not answer. The realms on the others can still be used."""


class DataRejectedError(StoreError):
    """The server works, but does not take one of the rows."""


class DamageError(StoreError):
    """Something in the store cannot be read. `Store.repair` sets the damaged part aside."""


def newer_store(location: str) -> StoreError:
    return StoreError(
        f"the store {location} was written by a newer looptally and was left untouched; upgrade looptally"
    )
