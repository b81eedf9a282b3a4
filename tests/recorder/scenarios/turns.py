"""Headless turns: tools, API errors, subagents and resumed sessions."""

from tests.recorder.scripts import Fail, Reply, agent, bash, edit, read, use, write

SESSION = "11111111-2222-4333-8444-555555555555"


def one_turn(machine, main, *, exit_code=0, **subagents):
    machine.api.scripts = {"main": main, **subagents}
    machine.turn("go [[main]]", exit_code=exit_code)


def short_turn(machine):
    one_turn(machine, [use(bash("echo hello")), Reply("Done.")])


def _a_file(machine):
    return machine.put("a.txt", "alpha\n")


def basic(machine):
    """Seven tools: four succeed, two fail, one is denied."""
    file = _a_file(machine)
    steps = [
        Reply("Reading first.", [read(file)], thinking="Planning.", delay=0.15),
        use(edit(file, "alpha", "beta\ngamma")),
        use(write(machine.work / "b.py", "x = 1\ny = 2\n")),
        use(bash("echo hello")),
        use(bash("echo oops >&2; exit 3", "error")),
        use(read(machine.work / "missing.txt", "error")),
        use(bash("rm a.txt", "denied")),
        Reply("All done."),
    ]
    one_turn(machine, steps)


def retry(machine):
    """429, 529, then 200."""
    one_turn(machine, [Fail(429), Fail(529), Reply("Done.")])


def fail400(machine):
    """A tool, then a fatal 400."""
    one_turn(machine, [use(read(_a_file(machine))), Fail(400, sticky=True)], exit_code=None)


def fail500(machine):
    """500 until the retries run out."""
    machine.env["CLAUDE_CODE_MAX_RETRIES"] = "2"
    one_turn(machine, [Fail(500)] * 3, exit_code=None)


def streamcut(machine):
    """The stream ends before its final usage; the next answer names another model."""
    one_turn(machine, [Reply("Partial.", cut=True), Reply("Done.", model="claude-haiku-4-5")])


def slowstream(machine):
    """1.2 s between content blocks, on the main thread and in a subagent."""
    look, slowly = read(_a_file(machine)), {"thinking": "Hm.", "delay": 1.2}
    one_turn(
        machine,
        [Reply("Two.", [look, agent("sub")], **slowly), Reply("Done.", **slowly)],
        sub=[Reply("One.", [look], **slowly), Reply("Sub done.", **slowly)],
    )


def subagent(machine):
    """Parallel tools, one subagent, two parallel subagents."""
    look = read(_a_file(machine))
    one_turn(
        machine,
        [
            Reply("Three at once.", [look, bash("echo one"), bash("echo two")], delay=0.15),
            use(agent("solo")),
            use(agent("left"), agent("right", kind="Explore")),
            Reply("Done."),
        ],
        solo=[Reply("Looking.", [look], "Hm.", 0.15), use(bash("exit 1", "error")), Reply("Solo done.")],
        left=[use(bash("sleep 1; echo left")), Reply("Left done.")],
        right=[use(look), Reply("Right done.")],
    )


def subsubagent(machine):
    """A subagent that launches a subagent."""
    one_turn(
        machine,
        [use(agent("outer")), Reply("Done.")],
        outer=[use(read(_a_file(machine))), use(agent("inner", kind="Explore")), Reply("Outer done.")],
        inner=[use(bash("sleep 2; echo inner")), Reply("Inner done.")],
    )


def background(machine):
    """A background subagent that outlives the turn that started it."""
    one_turn(
        machine,
        [use(agent("bg", background=True)), Reply("Started it."), Reply("It finished.")],
        bg=[use(bash("sleep 7; echo late")), Reply("Background done.")],
    )


def burst(machine):
    """300 tools with a long export interval, which fill whole batches."""
    machine.env |= dict.fromkeys(("OTEL_LOGS_EXPORT_INTERVAL", "OTEL_TRACES_EXPORT_INTERVAL"), "60000")
    one_turn(machine, [*[use(*[read(_a_file(machine))] * 50)] * 6, Reply("Done.")])


def intervals(machine):
    """A turn of 70 s, at the default export intervals."""
    one_turn(machine, [*[use(bash("echo a; sleep 3"))] * 23, Reply("Done.")])


def resume(machine):
    """Three processes: a new session, --resume, and --resume --fork-session."""
    for name in ("one", "two", "three"):
        machine.api.scripts[name] = [Reply("Checking.", [bash(f"echo {name}")]), Reply("Done.")]
    machine.turn("first [[one]]", "--session-id", SESSION)
    machine.turn("second [[two]]", "--resume", SESSION)
    machine.turn("third [[three]]", "--resume", SESSION, "--fork-session")


def deferred(machine):
    """A hook defers a tool; a second process resumes it."""
    machine.api.scripts["main"] = [use(bash("echo hello")), Reply("Done.")]
    for decision, prompt, option in (("defer", "go [[main]]", "--session-id"), ("allow", None, "--resume")):
        answer = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}
        hook = {"type": "command", "command": f"cat {machine.put(machine.folder / 'answer.json', answer)}"}
        machine.configure({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}})
        machine.turn(prompt, option, SESSION)


def automode(machine):
    """Auto permission mode, whose checker gets only the stock answer."""
    machine.api.scripts["main"] = [use(bash("node -e 'console.log(1)'", "denied")), Reply("Done.")]
    machine.turn("go [[main]]", permissions=("--permission-mode", "auto"), exit_code=None)
