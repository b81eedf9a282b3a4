import pytest


@pytest.fixture
def claude(home):
    """Claude Code's folder, where the commands look by default."""
    return home / ".claude"


@pytest.fixture
def imported(pipeline, claude):
    """Import what has been written so far, and return the totals."""

    def run(**when):
        pipeline.import_history(claude, **when)
        return pipeline.totals()

    return run
