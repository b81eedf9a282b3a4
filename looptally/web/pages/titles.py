"""Session titles and prompts for one page, if the server was started with --titles."""

from collections.abc import Iterable

from looptally.claude_code.catalog.sessions import read_titles
from looptally.display.names import session_names
from looptally.display.wording import command_name
from looptally.web.pages.clock import Clock
from looptally.web.pages.request import PageRequest
from storage.reports.loops import Loop


class Titles:
    def __init__(self, request: PageRequest, loops: Iterable[Loop] = (), sessions: Iterable[str] = ()) -> None:
        wanted: dict[str, list[str]] = {session: [] for session in sessions}
        for loop in loops:
            if session := loop["session_id"]:
                wanted.setdefault(session, []).extend(filter(None, [loop["prompt_line_id"]]))
        folder = request.state.titles_folder
        self._texts = read_titles(folder, wanted) if folder and wanted else {}
        self._session_names = session_names(
            {id: text.title if (text := self._texts.get(id)) else None for id in wanted}
        )
        self._clock = Clock(request.zone)

    def of_session(self, id: str) -> str:
        return self._session_names.get(id) or f"Session {id[:8]}"

    def of_loop(self, loop: Loop) -> str:
        """With no prompt it goes by its time, since its id changes as its sources arrive."""
        kind = "Command" if loop["kind"] == "command" else "Turn"
        return self._own_name(loop) or f"{kind} at {self._clock.local(loop['first_seen']):%H:%M}"

    def when(self, loop: Loop) -> str:
        """What the name leaves unsaid of its time."""
        return (self._clock.minute if self._own_name(loop) else self._clock.day)(loop["first_seen"])

    def _own_name(self, loop: Loop) -> str | None:
        text, command = self._texts.get(loop["session_id"] or ""), command_name(loop) or ""
        prompt = text.prompts.get(loop["prompt_line_id"] or "") if text else None
        return prompt or (command if command.startswith("/") else None)
