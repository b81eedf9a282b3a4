"""Builds the image, and runs it in the test's own namespaces. Both need root.

Docker builds it where there is an engine. Elsewhere buildah does, on a base made from this machine's Debian release.
"""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import psutil

from tests.support.paths import ROOT

_TAG = "looptally:tested"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def _output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def build_image(folder):
    """Leave its files in `folder/root`, and its configuration in `folder/config.json`."""
    has_engine = shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
    config = (_with_docker if has_engine else _with_buildah)(folder)
    (folder / "config.json").write_text(json.dumps(config))


def _with_docker(folder):
    _output("docker", "build", "--tag", _TAG, ROOT)
    container = _output("docker", "create", _TAG)
    try:
        _output("docker", "export", "--output", folder / "root.tar", container)
    finally:
        _output("docker", "rm", "--volumes", container)
    (folder / "root").mkdir()
    _output("tar", "--extract", "--file", folder / "root.tar", "--directory", folder / "root")
    return json.loads(_output("docker", "inspect", _TAG))[0]["Config"]


def _with_buildah(folder):
    def buildah(*arguments):
        places = ("--root", folder / "images", "--runroot", folder / "run", "--storage-driver", "vfs")
        return _output("buildah", *places, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"})

    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    base = buildah("from", "scratch")
    _output("debootstrap", "--variant=minbase", "--include=python3,python3-venv", release, buildah("mount", base))
    buildah("commit", "--quiet", "--rm", base, "base")
    # pip has to trust what this machine trusts. The OCI format has no health check.
    options = ("--network", "host", "--volume", f"{_CERTIFICATES}:{_CERTIFICATES}:ro", "--format", "docker")
    buildah("build", *options, "--pull-never", "--build-arg", "BASE=base", "--tag", _TAG, ROOT)
    (folder / "root").symlink_to(buildah("mount", buildah("from", "--pull-never", _TAG)))
    return json.loads(buildah("inspect", "--type", "image", _TAG))["Docker"]["config"]


class Image:
    """Its command is process 1 under the image's own user, with a read-only root and a volume."""

    def __init__(self, folder, scratch):
        self.config = json.loads((Path(folder) / "config.json").read_text())
        root, volume = scratch / "root", scratch / "volume"
        root.mkdir()
        _output("mount", "--bind", "-o", "ro", Path(folder, "root").resolve(), root)
        _output("cp", "--archive", root / "data", volume)
        _output("mount", "--bind", volume, root / "data")
        _output("mount", "--rbind", "/dev", root / "dev")
        self.root, self.env = root, dict(entry.split("=", 1) for entry in self.config["Env"])
        user, group = self.config["User"].split(":")
        self._enter = [shutil.which("unshare"), "--pid", "--fork", "--mount-proc", f"--root={root}"]
        self._enter += [f"--wd={self.config['WorkingDir']}", f"--setuid={user}", f"--setgid={group}"]

    def run(self, *command):
        return subprocess.run([*self._enter, *command], env=self.env, capture_output=True, text=True, timeout=60)

    def is_healthy(self):
        return self.run(*self.config["Healthcheck"]["Test"][1:]).returncode == 0

    def start(self):
        self._started = subprocess.Popen([*self._enter, *self.config["Entrypoint"], *self.config["Cmd"]], env=self.env)

    def stop(self):
        """Return the receiver's exit code."""
        [receiver] = psutil.Process(self._started.pid).children()
        assert receiver.uids().effective != 0
        receiver.terminate()
        return self._started.wait(30)

    def unmount(self):
        _output("umount", "--recursive", "--lazy", self.root)
