import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from looptally.cli.main import looptally as program
from tests.looptally.cli.terminal.reading import row, sheet
from tests.support import otlp
from tests.support.commands import looptally, on_terminal
from tests.support.pipeline import Pipeline
from tests.support.server import COMMAND

pytestmark = pytest.mark.slow

COMMANDS = program.list_commands(None)
REPORTS = ["usage", "usage --group-by hour,session,workspace", "loops --limit 200", "tools", "status", "show"]
COLOUR = re.compile(r"\x1b\[(\d;)*3\dm")
STYLE = re.compile(r"\x1b\[[\d;]*m")


def is_clean(text, columns):
    return all(line.isprintable() and line == line.rstrip() and cell_len(line) <= columns for line in text.splitlines())


@pytest.mark.parametrize("columns", [60, 80, 120])
@pytest.mark.parametrize("report", REPORTS)
def test_a_report_fits_and_never_loses_or_cuts_a_cost(report, columns, full_db, monkeypatch):
    def costs(text):
        return re.findall(r"\S*\$\S+", text)

    whole = looptally(*report.split(), "--db", full_db).out
    monkeypatch.setenv("COLUMNS", str(columns))

    fitted = looptally(*report.split(), "--db", full_db).out

    assert is_clean(whole, 1000)
    assert "…" not in whole
    assert is_clean(fitted, columns)
    assert costs(fitted) == costs(whole)


@pytest.mark.posix
def test_a_terminal_gets_colour_unless_it_is_refused(basic_db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    plain = looptally("show", "--db", basic_db).out

    _, coloured = on_terminal("show", "--db", basic_db, columns=72)
    _, refused = on_terminal("show", "--db", basic_db, columns=72, NO_COLOR="1")

    assert COLOUR.search(coloured)
    assert not COLOUR.search(refused)
    assert STYLE.sub("", coloured).split() == STYLE.sub("", refused).split() == plain.split()


@pytest.mark.posix
def test_a_name_stays_text_in_a_table_and_in_a_sheet(tmp_path, monkeypatch):
    names = ["[red]shop[/] :smile:", "=1+1", "店" * 60, 'a,"b"']
    with Pipeline(tmp_path / "store.db", "project") as pipeline:
        for n, name in enumerate(names):
            chat = otlp.chat(2 + n, trace=f"{n + 1:032x}", cost_usd=9.0 - n)
            pipeline.spans(chat, resource={"vcs.repository.name": name})
    command = ("usage", "--db", tmp_path / "store.db", "--group-by", "project")

    shown = STYLE.sub("", on_terminal(*command)[1])

    assert row(shown, names[0])
    assert len({cell_len(line[: line.index(".00")]) for line in shown.splitlines() if ".00" in line}) == 1
    assert [each["project"] for each in sheet(*command)] == [names[0], "'=1+1", *names[2:]]


@pytest.mark.posix
def test_a_pipe_that_closes_early_or_knows_only_ascii_is_no_error(full_db):
    for report, ending in (("loops --format json", "| head -c 1"), ("usage", "")):
        line = f"PYTHONIOENCODING=ascii {shlex.join(COMMAND)} {report} --db {shlex.quote(str(full_db))} {ending}"
        done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
        assert (bool(done.stdout), done.stderr) == (True, "")


def test_usage_loads_nothing_that_it_does_not_need(basic_db):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "usage", "--db", basic_db]

    loaded = set(re.findall(r"\| +(\S+)$", subprocess.run(command, capture_output=True, text=True).stderr, re.M))

    assert "storage.reports.usage" in loaded
    heavy = {"pydantic", "starlette", "grpc", "google.protobuf", "genai_prices", "jinja2", "rich.console", "ssl"}
    assert not {*heavy, "httpx2", "looptally.cli.serve", "looptally.cli.data"} & loaded


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_and_its_examples_are_understood(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prices.json").write_text("{}")  # an example names it, and the option reads it at once
    command = program.get_command(None, name)

    shown = looptally(name, "--help").out

    assert "…" not in shown
    for option in (each for each in command.params if each.param_type_name == "option"):
        assert option.help
        assert option.opts[0] in shown
        assert "LOOPTALLY_" in str(option.envvar) or option.opts[0] in ("--json", "--csv", "--yes")
    examples = re.findall(rf" looptally {name}\b([^|\n]*)", shown.partition("Examples:")[2].partition("\n\n")[0])
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_the_list_of_commands_fits_one_screen_and_starts_with_setup_and_why():
    _, shown = on_terminal("--help")
    assert len(shown.splitlines()) < 30
    assert max(map(len, shown.splitlines())) <= 80
    assert re.search(r"Commands:\n  setup .*\n  why ", shown)
    assert set(COMMANDS) <= set(re.findall(r"\w+", shown))


def test_the_help_names_only_a_variable_that_cannot_be_guessed():
    shown = " ".join(looptally("import", "--help").out.split())
    assert "[env var: LOOPTALLY_IMPORT_REALM]" in shown
    assert "LOOPTALLY_DB" not in shown


def test_no_command_gives_the_help_and_a_misspelt_one_a_suggestion():
    assert looptally().out.strip() == looptally("-h").out.strip()
    assert "Did you mean 'usage'" in looptally("usgae", code=2).err


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("se", {"serve", "sessions", "setup"}),
        ("usage --gr", {"--group-by"}),
        ("usage --group-by day,mo", {"day,month", "day,model"}),
        ("loops --format c", {"csv"}),
    ],
)
def test_the_shell_completes_commands_options_and_values(typed, offered, monkeypatch, capsys):
    monkeypatch.setenv("_LOOPTALLY_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"looptally {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))

    with pytest.raises(SystemExit):
        program.main([], "looptally")

    assert {line.partition(",")[2] for line in capsys.readouterr().out.split()} == offered


@pytest.mark.posix
def test_installed_completion_works_in_a_new_shell(home, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/bash")
    for _ in range(2):
        looptally("--install-completion")
    assert (home / ".bashrc").read_text().count("looptally.sh") == 1
    ask = (
        'source ~/.bashrc; COMP_WORDS=(looptally wh); COMP_CWORD=1; _looptally_completion looptally; echo "$COMPREPLY"'
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert subprocess.run(["bash", "-c", ask], capture_output=True, text=True).stdout == "why\n"
