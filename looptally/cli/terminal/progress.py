"""Progress bars, which only a terminal gets."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from looptally.text import complain, counted
from storage.store import BULK_RECORDS_A_STEP, BaseStore


@contextmanager
def progress_bar(total: int, label: str = "Importing") -> Iterator[Callable[[int], object]]:
    """Yield a function that takes how much more is done."""
    if not total or not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("", total=total)
        yield lambda done: progress.advance(task, done)


def finish_rebuild(store: BaseStore, *, announce: bool = True) -> None:
    """Finish a rebuild of the ledger. With no server running, every answer would be short until one started."""
    if not (left := store.left_to_rebuild()):
        return
    if announce:
        complain(f"rebuilding the ledger first, after an upgrade or an interruption: {counted(left, 'record')} to read")
    with progress_bar(left, "Rebuilding") as advance:
        while left:
            store.catch_up(seconds=0.25, records_a_step=BULK_RECORDS_A_STEP // 2)
            before, left = left, store.left_to_rebuild()
            advance(before - left)
        store.catch_up()  # the last step may have changed some prices
