"""The README's first screen, line for line: a real turn arrives, and is read back over HTTP."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.recorder.isolation import is_inside
from tests.recorder.scripts import Reply, bash, use
from tests.support.paths import ROOT
from tests.support.server import eventually
from tests.system.deploy.image import Image, build_image
from tests.system.real_client.machine import HTTP, MODEL, cost_of

pytestmark = pytest.mark.real_client

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
(INSTALL, SERVE), (*SEND, ASK), (BUILD, RUN) = (block.splitlines() for block in BLOCKS[:3])


@pytest.fixture
def installed(home, monkeypatch):
    """Return the folder of the command. Unless an installation is named, make one while there is a network."""
    if named := os.environ.get("TESTED_PYTHON"):
        return Path(named).parent
    if not is_inside():
        uv = {"UV_CONSTRAINT": "constraints.txt", "UV_CACHE_DIR": ".cache/uv", "UV_PYTHON": sys.executable}
        path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
        subprocess.run(["sh", "-ec", INSTALL], cwd=ROOT, env=os.environ | uv | path, check=True)
        monkeypatch.setenv("TESTED_BIN", str(home / ".local" / "bin"))
    return Path(os.environ["TESTED_BIN"])


@pytest.fixture(scope="module")
def built():
    if is_inside():
        yield os.environ["TESTED_IMAGE"]
        return
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        build_image(Path(folder))
        patch.setenv("TESTED_IMAGE", folder)
        yield folder


@pytest.fixture
def image(built, machine):
    if machine is None:
        yield None
        return
    mounted = Image(built, machine.folder)
    yield mounted
    mounted.unmount()


def is_up():
    with suppress(OSError), urlopen(f"{HTTP}/readyz", timeout=5):
        return True


def run_a_turn(machine, *more_variables):
    machine.api.scripts["first"] = [use(bash("echo hello")), Reply("Done.")]
    machine.output("bash", "-ec", "\n".join([*more_variables, *SEND]).replace("Say hello", "Say hello [[first]]"))


def assert_it_was_served(machine, answer):
    [loop], served = json.loads(answer)["items"], machine.served()
    assert served["requests"] == 2
    assert {name: loop["totals"][name] for name in served} == served
    assert (loop["state"], loop["sources"]) == ("ended", ["span", "event"])
    assert float(loop["totals"]["cost"]["usd"]) == pytest.approx(cost_of(machine.api.requests))


@pytest.mark.main_job
def test_a_turn_arrives_and_is_read_back(installed, machine):
    del machine.env["LOOPTALLY_DB"]
    machine.env |= {"PATH": f"{installed}:{machine.env['PATH']}", "ANTHROPIC_MODEL": MODEL}
    with subprocess.Popen(["sh", "-c", f"exec {SERVE}"], env=machine.env, cwd=machine.work) as receiver:
        try:
            eventually(is_up, 60)
            run_a_turn(machine)
            assert_it_was_served(machine, machine.output("sh", "-c", ASK))
        finally:
            receiver.terminate()
    assert receiver.returncode == 0


@pytest.mark.interop
def test_the_container_takes_a_turn_and_keeps_it(image, machine):
    words = shlex.split(RUN)
    assert (BUILD, words[:2], words[-1]) == ("docker build --tag looptally .", ["docker", "run"], "looptally")
    options = dict(zip(words[2:-1:2], words[3:-1:2], strict=True))
    assert (options["--publish"], options["--volume"]) == ("127.0.0.1:4318:4318", "looptally:/data")
    image.env |= dict([options["--env"].split("=")])
    machine.env["ANTHROPIC_MODEL"] = MODEL

    image.start()
    eventually(image.is_healthy, 60)
    run_a_turn(machine)
    assert image.stop() == 0

    image.start()
    eventually(image.is_healthy, 60)
    assert_it_was_served(machine, machine.output("sh", "-c", ASK))
    assert image.stop() == 0
    assert image.run("looptally", "backup", "copy.db").returncode == 0


@pytest.mark.interop
def test_the_sidecar_of_a_pod_serves_an_agent_that_is_another_user(image, machine):
    manifest = (ROOT / "deploy/kubernetes/sidecar.yaml").read_text()
    image.env |= dict(re.findall(r"name: (LOOPTALLY_\w+), value: ([\w.]+)", manifest))
    machine.env["ANTHROPIC_MODEL"] = MODEL
    image.start()
    eventually(image.is_healthy, 60)
    run_a_turn(machine)
    as_nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    assert_it_was_served(machine, machine.output(*as_nobody, "sh", "-c", ASK))
    assert image.stop() == 0


@pytest.mark.interop
def test_the_image_writes_only_to_its_volume_and_asks_for_tokens(image, machine):
    assert "Read-only file system" in image.run("touch", "/tmp/file").stderr
    assert "--no-auth" in image.run("looptally", "serve").stderr
    assert not image.is_healthy()
