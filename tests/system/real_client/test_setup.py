"""`setup` with a real Claude Code. The namespace has no service manager, so the test starts the receiver."""

import json

import pytest

from tests.recorder.scripts import Reply, bash, use

pytestmark = pytest.mark.real_client


def turn(machine, name):
    machine.api.scripts[name] = [use(bash("echo hello")), Reply("Done.")]
    return machine.turn(f"go [[{name}]]")["total_cost_usd"]


def usage_by_project(machine):
    answer = json.loads(machine.looptally("usage", "--group-by", "project", "--json"))
    return {group["key"]["project"]: group["totals"] for group in answer["groups"]}


def test_usage_is_exact_before_setup_with_the_receiver_and_without_it(machine):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    machine.output(*git, "init")
    machine.output(*git, "remote", "add", "origin", "https://git.example/team/Shop.git")
    machine.output(*git, "commit", "--allow-empty", "--message", "Start")
    machine.output(*git, "worktree", "add", "../second")
    del machine.env["LOOPTALLY_DB"]

    costs = [turn(machine, "before")]
    shown = machine.looptally("setup", "--yes", "--http-port", "4318", "--grpc-port", "4317")
    assert "in 1 turn and 2 requests" in " ".join(shown.split())
    machine.serve()
    costs.append(turn(machine, "received"))
    # With no transcripts read yet, the name can only have come from the client.
    assert machine.get("usage?project=shop")["totals"]["requests"] == 4
    assert {line.split()[0] for line in machine.looptally("doctor").splitlines()} == {"ok"}
    machine.stop_serving()
    machine.work = machine.folder / "second"
    costs.append(turn(machine, "missed"))

    ((project, totals),), served = usage_by_project(machine).items(), machine.served()
    assert (project, served["requests"]) == ("shop", 6)
    assert {name: totals[name] for name in served} == served
    assert float(totals["cost"]["usd"]) == pytest.approx(sum(costs), abs=1e-5)
    loops = json.loads(machine.looptally("loops", "--json"))["items"]
    assert ["span" in loop["sources"] for loop in loops] == [False, True, False]

    machine.looptally("setup", "--undo", "--yes")
    turn(machine, "after")
    assert usage_by_project(machine) == {"shop": totals}
    assert not (machine.claude_folder / "settings.json").exists()
