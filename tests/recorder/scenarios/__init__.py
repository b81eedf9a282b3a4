"""What the model says and what the user does. A scenario is a function of a machine, described by its docstring."""

from tests.recorder.scenarios import at_the_terminal, canaries, causes, configuration, delivery, turns

# A new client version is recorded with these, unless others are named.
USUAL = (turns.basic, turns.retry, turns.subagent, canaries.contentoff, at_the_terminal.interactive)
WITH_OWN_SINK = (delivery.busy, delivery.busyatexit, delivery.shortoutage, delivery.latesink)
_OTHERS = (
    *(turns.fail400, turns.fail500, turns.streamcut, turns.slowstream, turns.background, turns.burst),
    *(turns.intervals, turns.resume, turns.deferred, turns.automode, turns.subsubagent),
    *(at_the_terminal.aborted, at_the_terminal.sigkill, at_the_terminal.sighup),
    *(canaries.contentprompts, canaries.contenton, canaries.detailed),
    *(configuration.basicgzip, configuration.eventsonly, configuration.traceparent, configuration.unsampled),
    *(configuration.minimalenv, configuration.nested, configuration.unpriced),
    causes.causes,
)
SCENARIOS = {scenario.__name__: scenario for scenario in (*USUAL, *_OTHERS, *WITH_OWN_SINK)}
