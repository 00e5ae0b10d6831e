import os
import shutil
from pathlib import Path

import pytest

from casd.cache import cache_folder, feature_entries
from casd.errors import InputError
from casd.files import LEDGER, OutputFolder, write_text


def test_only_its_own_unchanged_file_is_replaced_or_deleted(tmp_path):
    path = tmp_path / "a.txt"
    write_text(path, "one")
    write_text(path, "two")
    before = path.stat()
    path.write_text("TWO")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for change in (lambda: write_text(path, "three"), lambda: OutputFolder(tmp_path).delete(["a.txt"])):
        with pytest.raises(InputError, match=r"would replace a\.txt"):
            change()
    assert path.read_text() == "TWO"
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", LEDGER}


def test_a_foreign_file_that_says_the_same_stays_foreign(tmp_path):
    (tmp_path / "a.txt").write_text("same")
    write_text(tmp_path / "a.txt", "same")
    assert OutputFolder(tmp_path).foreign(["a.txt"]) == ["a.txt"]


def test_links_and_folders_in_the_way_are_refused(tmp_path):
    folder = OutputFolder(tmp_path)
    folder.write_text("a", "ours")
    (tmp_path / "a").rename(tmp_path / "b")
    (tmp_path / "a").symlink_to("b")
    (tmp_path / "c").mkdir()
    (tmp_path / "d").symlink_to("gone")
    assert folder.foreign("acde") == ["a", "c", "d"]
    with pytest.raises(InputError, match="is a file"):
        folder.check(["b/inner/x"])


def test_a_copied_folder_is_still_its_own(tmp_path):
    OutputFolder(tmp_path / "one").write_text("x/a", "ours")
    shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copy)
    assert OutputFolder(tmp_path / "two").foreign(["x/a"]) == []


def test_a_kill_before_the_rename_or_within_the_ledger_leaves_it_writable(tmp_path, monkeypatch):
    def die(*_):
        raise SystemExit

    write_text(tmp_path / "a", "old")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", die)
        write_text(tmp_path / "a", "new")
    with (tmp_path / LEDGER).open("a") as ledger:
        ledger.write('\n["a", "res')
    write_text(tmp_path / "a", "newer")
    assert OutputFolder(tmp_path).foreign(["a"]) == []


def test_a_log_is_its_own_at_every_moment_but_not_once_replaced(tmp_path):
    with OutputFolder(tmp_path).appending("log"):
        (tmp_path / "log").write_text("one\ntw")
        assert OutputFolder(tmp_path).foreign(["log"]) == []
        write_text(tmp_path / "log", "one\n")
        with (tmp_path / "log").open("a") as log:
            log.write("two\n")
        assert OutputFolder(tmp_path).foreign(["log"]) == []
    (tmp_path / "log").write_text("someone else's")
    assert OutputFolder(tmp_path).foreign(["log"]) == ["log"]


def test_cache_entries_are_known_by_their_exact_names():
    folder, key = f"{'a' * 16}-1/336-560-flipped", "b" * 32
    own = f"{folder}/{key}.npy"
    for name in (own, f"{folder}/mine.npy", f"{folder}/{key}.npy.bak", f"clip/train/{key}.npy", "a/b/c"):
        (cache_folder() / "features" / name).parent.mkdir(parents=True, exist_ok=True)
        (cache_folder() / "features" / name).touch()
    assert list(feature_entries()) == [cache_folder() / "features" / own]
