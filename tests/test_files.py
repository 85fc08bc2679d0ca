import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from minitransformer.errors import UserError
from minitransformer.files import atomic_write, cache_folder, writable_cache

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and /dev")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@posix
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == b"new"


@posix
def test_a_redirected_stream_keeps_what_it_holds(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier ")
        with atomic_write(Path(f"/dev/fd/{log.fileno()}")) as file:
            file.write(b"later")
    assert (tmp_path / "log").read_bytes() == b"earlier later"


def replace(path):
    """Returns the permissions that the new file had while it was being written."""
    with atomic_write(path) as file:
        file.write(b"new")
        return stat.S_IMODE(os.fstat(file.fileno()).st_mode)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    os.utime(tmp_path / "old", (1, 1))
    return tmp_path / "old"


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_a_replaced_file_keeps_its_mode_and_is_never_more_open(old, mode, monkeypatch):
    at_first, fchown = [], os.fchown
    monkeypatch.setattr(os, "fchown", lambda *a: (at_first.append(os.stat(a[0])), fchown(*a)))
    old.chmod(mode)
    assert replace(old) == mode == stat.S_IMODE(old.stat().st_mode)
    assert stat.S_IMODE(at_first[0].st_mode) == 0o600 and old.stat().st_mtime > 1


@posix
def test_a_new_file_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        assert replace(tmp_path / "new") == 0o640
    finally:
        os.umask(before)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root may give files away")
def test_the_owner_and_group_stay_or_else_the_groups_rights_go(old, monkeypatch):
    def refuse(*_):
        raise PermissionError

    os.chown(old, 1234, 5678)
    old.chmod(0o664)
    assert replace(old) == 0o664 and (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)
    monkeypatch.setattr(os, "fchown", refuse)
    assert replace(old) == 0o644


def test_a_read_only_file_is_not_replaced(old):
    old.chmod(0o444)
    with pytest.raises(UserError, match="old: it is read-only"):
        replace(old)
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


@posix
def test_another_hard_link_keeps_the_old_contents(old):
    os.link(old, old.with_name("backup"))
    replace(old)
    assert (old.read_bytes(), old.with_name("backup").read_bytes()) == (b"new", b"old")


@posix
@pytest.mark.parametrize("name", ["a" * 255, "\U0001f415" * 63], ids=["ascii", "wide"])
def test_the_longest_name_can_be_written(tmp_path, name):
    replace(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_an_error_about_another_file_is_not_blamed_on_this_one(old):
    with pytest.raises(FileNotFoundError, match="missing"), atomic_write(old):
        old.with_name("missing").read_bytes()


@posix
def test_a_file_does_not_take_the_place_of_a_closed_stream(old):
    code = f"""
import os, pathlib
from minitransformer.files import atomic_write
os.closerange(0, 3)
with atomic_write(pathlib.Path({str(old)!r})) as file:
    for stream in (1, 2):
        os.write(stream, b"a message from C")
    file.write(b"new")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert old.read_bytes() == b"new"


def test_a_cache_that_cannot_be_written_gives_way_to_a_temporary_one(old):
    said = []
    assert writable_cache(old.parent / "a/b", said.append, "X") == old.parent / "a/b" and not said
    spare = writable_cache(old / "corpus", said.append, "CACHE")
    (spare / "file").write_bytes(b"")
    assert len(said) == 1 and "CACHE moves it" in said[0]


def test_with_no_home_the_cache_is_not_a_folder_named_tilde(monkeypatch):
    monkeypatch.delenv("MINITRANSFORMER_CACHE", raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_: Path("~/.cache"))
    assert cache_folder().is_absolute() and cache_folder().is_dir()
