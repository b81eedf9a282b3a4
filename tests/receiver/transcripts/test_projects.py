"""A session counts under its repository, wherever in it or in which worktree it ran."""

import subprocess

import pytest

from receiver.transcripts.projects import project_of
from tests.support.pipeline import Pipeline
from tests.support.transcripts import TranscriptFile, response, user


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop" / "api").mkdir(parents=True)
    git(tmp_path / "shop", "init")
    git(tmp_path / "shop", "commit", "--allow-empty", "--message", "start")
    git(tmp_path / "shop", "worktree", "add", tmp_path / "elsewhere")
    return tmp_path / "shop"


@pytest.mark.parametrize(
    ("directory", "project"),
    [
        ("/gone/shop/.worktrees/1", "shop"),
        ("/gone/shop/.worktrees/feature/x/api/", "shop"),
        ("/gone/shop/.claude/worktrees/calm-otter", "shop"),
        ("/gone/shop/.worktrees/1/.claude/worktrees/2", "shop"),
        ("/gone/shop.worktrees/fix", "shop"),
        ("Q:\\gone\\shop\\.claude\\worktrees\\fix", "shop"),
        ("/gone/worktrees/shop", "shop"),
        ("/gone/shop/", "shop"),
        ("/home/gone/shop", "shop"),
        ("/home/gone/home/shop", "shop"),
        ("/home/gone/.worktrees/shop", "shop"),
        ("/gone/a\0b/shop", "shop"),
    ],
)
def test_the_path_alone_tells_the_usual_worktrees(directory, project):
    assert project_of(directory) == project


def test_git_tells_any_worktree_and_a_folder_below_the_root(shop):
    assert {project_of(str(each)) for each in (shop, shop / "api", shop / "deleted", shop / "../elsewhere")} == {"shop"}


@pytest.mark.parametrize("url", ["git@example.com:Acme/Web-Shop.git", "https://me:SECRET@example.com/acme/web-shop/"])
def test_the_origin_names_the_project_as_it_does_in_telemetry(shop, url):
    git(shop, "remote", "add", "fork", "https://example.com/me/other.git")
    git(shop, "remote", "add", "origin", url)
    assert {project_of(str(each)) for each in (shop, shop.with_name("elsewhere"))} == {"web-shop"}


def test_a_home_under_version_control_is_no_project(home):
    git(home, "init")
    assert project_of(str(home / "notes")) == "notes"


@pytest.mark.parametrize(
    "directory",
    [
        "/home/jane.doe",
        "/home/jane.doe/",
        "/var/home/jane.doe",
        "/Users/jane.doe",
        "C:\\Users\\jane.doe",
        "/mnt/c/Users/jane.doe",
        "\\\\server\\homes\\jane.doe",
        "/root",
    ],
)
def test_anyones_home_folder_gives_no_login_name(directory):
    assert project_of(directory) == "~"


def test_the_own_home_gives_no_login_name_by_any_path(home, tmp_path):
    git(home, "init")
    (tmp_path / home.name).symlink_to(home)
    assert {project_of(str(home)), project_of(str(tmp_path / home.name))} == {"~"}


def test_another_home_under_version_control_gives_no_login_name(tmp_path):
    (other := tmp_path / "home" / "jane.doe").mkdir(parents=True)
    git(other, "init")
    assert (project_of(str(other)), project_of(str(other / "notes"))) == ("~", "notes")


def test_a_shared_folder_of_worktrees_in_the_home_is_no_project(home):
    assert project_of(str(home / ".worktrees" / "shop-fix")) == "shop-fix"


def test_worktrees_add_up_under_one_project_and_keep_their_workspaces(claude, db):
    for number, directory in enumerate(("/gone/shop", "/gone/shop/.worktrees/1", "/gone/shop/.worktrees/2")):
        TranscriptFile(claude, session=f"session-{number}", cwd=directory).add(user(), response(number))
    with Pipeline(db, keep="project,workspace") as pipeline:
        pipeline.import_history(claude)
        (group,) = pipeline.get("usage", group_by="project")["groups"]
        assert (group["key"], group["totals"]["requests"]) == ({"project": "shop"}, 3)
        assert len(pipeline.get("usage", group_by="workspace")["groups"]) == 3


def test_a_session_begun_in_a_home_folder_leaves_no_login_name_on_disk(claude, tmp_path):
    file = TranscriptFile(claude, cwd="/home/CANARY").add(user(), response(1))
    file.path.parent.rename(claude / "projects" / "-home-CANARY")
    with Pipeline(tmp_path / "store.db", keep="project") as pipeline:
        pipeline.import_history(claude)
        assert [group["key"] for group in pipeline.get("usage", group_by="project")["groups"]] == [{"project": "~"}]
        assert b"CANARY" not in b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
