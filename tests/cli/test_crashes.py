"""A kill or a power cut at any step of a command leaves the old files, the new ones, or a marker."""
import itertools
import os
import re
import shutil
import signal
import unittest

from harness import LONGARM, Case

CHANGES = "rename,renameat,renameat2,link,linkat,unlink,unlinkat,rmdir"
OLD = {"a": b"old", "sub/b": b"old", "gone": b"old"}
NEW = {"a": b"new", "sub/b": b"new", "fresh/c": b"new"}
MARKER = ".longarm-sync/placing"


class Crashes(Case):
    def setUp(self):
        super().setUp()
        for name, contents in NEW.items():
            self.file(f"in/{name}", contents)
        (self.folder / "in/a").chmod(0o755)
        self.server = self.serve("w=in")
        self.sync = ["sync", self.server / "w/", "out", "--delete"]
        self.read = ["read", self.server / "w/", "-o", "out"]

    def start_over(self):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        for name, contents in OLD.items():
            self.file(f"out/{name}", contents)

    def trace(self, words, *options):
        return self.execute("strace", "-yo", self.private / "calls", *options, LONGARM, *words).returncode

    def calls_of(self, words):
        """The calls that succeeded, each as its name and the last parts of the paths that it names."""
        self.start_over()
        self.assertEqual(self.trace(words, "-f", "-e", f"trace={CHANGES},fsync"), 0)
        found = re.findall(r"(\w+)\((.*)\) += 0", (self.private / "calls").read_text())
        return [(name, [os.path.basename(path) for path in re.findall(r'[<"](.*?)[>"]', rest)]) for name, rest in found]

    def test_a_kill_at_each_step_leaves_one_version_or_the_marker(self):
        marked = 0
        for words, new in ((self.sync, NEW), (self.read, {**OLD, **NEW})):
            for call in sorted({name for name, _ in self.calls_of(words)}):
                for step in itertools.count(1):
                    self.start_over()
                    status = self.trace(words, "-e", f"inject={call}:signal=KILL:when={step}")
                    if status == 0:
                        break
                    self.assertEqual(status, -signal.SIGKILL)
                    files = self.tree("out")
                    for drafts in (self.folder / "out").glob(".longarm-sync"):
                        self.assertEqual(drafts.stat().st_mode & 0o77, 0)
                    if MARKER not in files:
                        self.assertIn({name: data for name, data in files.items() if name[0] != "."}, [OLD, new])
                    elif (marked := marked + 1) == 1:
                        self.refused(["serve", "w=out", "--listen", "127.0.0.1:0"], "'out", "sync")
                    self.longarm(*words)
                    self.assertEqual(self.tree("out"), new)
        self.assertGreater(marked, 5)

    def test_each_step_is_on_the_disk_before_the_next_depends_on_it(self):
        for words in (self.sync, self.read):
            calls = self.calls_of(words)
            moves = [index for index, (name, _) in enumerate(calls) if name.startswith("rename")]
            unmarked = next(at for at, (name, paths) in enumerate(calls) if name != "fsync" and "placing" in paths)
            before, between = ({paths[0] for name, paths in part if name == "fsync"}
                               for part in (calls[:moves[0]], calls[moves[-1]:unmarked]))
            drafts = {calls[index][1][1] for index in moves}
            self.assertEqual(len(drafts), len(NEW))
            self.assertLessEqual(drafts | {"placing", ".longarm-sync", "out"}, before)
            self.assertLessEqual({"out", "sub", "fresh"}, between)

    def test_a_single_file_is_flushed_before_it_gets_its_name_and_its_folder_after(self):
        for words in (["read", self.server / "w/a", "-o", "out/a"], ["token", "-o", "out/token"]):
            calls = self.calls_of(words)
            self.assertEqual((calls[0][0], calls[-1]), ("fsync", ("fsync", ["out"])), calls)
            self.assertIn(os.path.basename(words[-1]), [paths[-1] for _, paths in calls[1:-1]])

    def test_a_read_gives_up_on_a_folder_that_a_sync_keeps(self):
        self.start(LONGARM, *self.sync, "--watch").stdout.readline()
        self.refused([*self.read, "--timeout", "100ms"], "still filling")

    def test_the_executable_bit_is_kept_and_followed(self):
        for words in (self.read, self.sync):
            self.start_over()
            self.longarm(*words)
            self.assertEqual([os.access(self.folder / "out" / name, os.X_OK) for name in NEW], [True, False, False])
        (self.folder / "in/a").chmod(0o644)
        self.reload(self.server)
        self.longarm(*self.sync)
        self.assertFalse(os.access(self.folder / "out/a", os.X_OK))


if __name__ == "__main__":
    unittest.main()
