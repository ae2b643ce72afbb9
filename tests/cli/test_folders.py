"""Folders, reloading on SIGHUP, and copies."""
import os
import pathlib
import signal
import subprocess
import unittest

from harness import LONGARM, MIB, PATIENCE, Case, noise

FILES = {"a.bin": noise(5 * MIB + 1), "empty": b"", "deep/er/b c.txt": b"b", ".hidden": b"h", "-é": b"e"}


class FolderCase(Case):
    def setUp(self):
        super().setUp()
        for name, contents in FILES.items():
            self.file(f"in/{name}", contents)


class Folders(FolderCase):
    def test_a_folder_comes_back_as_it_was(self):
        server = self.serve("w=in/", "w2=1K")
        self.assertEqual(set(self.regions(server)), {f"w/{name}" for name in FILES} | {"w2"})
        self.assertEqual(self.json("read", server / "w/", "-o", "new/out")["regions"], len(FILES))
        self.assertTrue(self.tree("new/out") == FILES)
        self.longarm("read", server / "w/deep", "-o", "part", "--transport", "tcp")
        self.assertEqual(self.tree("part"), {"er/b c.txt": b"b"})
        self.refused(["read", server / "w/"], "folder", "-o DIR", status=2)

    def test_links_to_files_are_followed_and_the_rest_is_left_out_aloud(self):
        (self.folder / "in/link").symlink_to(".hidden")
        (self.folder / "in/loop").symlink_to(".")
        os.mkfifo(self.folder / "in/fifo")
        server = self.serve("w=in", "--writable", "w/deep")
        regions = self.regions(server)
        self.assertEqual(set(regions), {f"w/{name}" for name in [*FILES, "link"]})
        self.assertEqual([name for name in regions if regions[name]["access"] != "read"], ["w/deep/er/b c.txt"])
        self.assertIn("warning: left out 'in/loop'", server.log())
        self.assertIn("warning: left out 'in/fifo'", server.log())

    def test_two_sources_cannot_give_one_name(self):
        for sources in (["w=in", "w/empty=1K"], ["w/empty=1K", "w=in"]):
            self.refused(["serve", *sources, "--listen", "127.0.0.1:0"], "'w/empty'", "both", status=2)

    def test_a_name_from_a_server_never_leads_outside(self):
        names = ["../escaped", "sub/../../escaped", f"/{self.folder}/escaped", "..", "./x"]
        server = self.serve(*(f"{index}/{name}=1" for index, name in enumerate(names)), "0/!first=1")
        for index in range(len(names)):
            self.refused(["read", server / f"{index}/", "-o", "out"], "not a path inside")
        self.assertEqual(os.listdir(self.folder), ["in"])

    def test_a_link_in_the_output_folder_is_never_followed(self):
        self.file("outside/file", "mine")
        (self.folder / "out").mkdir()
        (self.folder / "out/file").symlink_to("../outside/file")
        (self.folder / "out/sub").symlink_to("../outside")
        self.refused(["read", self.serve("w/file=1", "w/sub/file=1") / "w/", "-o", "out"], "symbolic link 'out/sub'")
        self.assertTrue((self.folder / "out/file").is_symlink())
        (self.folder / "out/sub").unlink()
        self.longarm("read", self.serve("w/file=1") / "w/", "-o", "out")
        self.assertEqual((self.tree("outside"), self.tree("out")), ({"file": b"mine"}, {"file": b"\0"}))

    def test_ls_takes_what_read_takes(self):
        server = self.serve("w=in", "w2=1K", "--name", "origin")
        everything = set(self.regions(server))
        for target, names in {server / "w/deep/": {"w/deep/er/b c.txt"}, server / "w2": {"w2"}, server / "": everything,
                              f"longarm://{server.address}": everything,
                              "LONGARM://@origin/w": everything - {"w2"}}.items():
            self.assertEqual({region["name"] for region in self.json("ls", target)["regions"]}, names, target)
        self.refused(["ls", server / "x/"], "'x/'", "'w2'")


class Reloading(FolderCase):
    def test_only_what_changed_moves(self):
        server = self.serve("w=in", "scratch=4")
        self.longarm("write", server / "scratch", input=b"keep")
        before = self.regions(server)
        self.file("in/.hidden", "changed")
        self.file("in/added", "added")
        (self.folder / "in/empty").unlink()
        self.assertEqual(self.reload(server), "3 regions changed, 0 sources failed")
        self.longarm("read", server / "w/", "-o", "out")
        self.assertTrue(self.tree("out") == self.tree("in"))
        self.assertEqual(self.regions(server)["w/a.bin"], before["w/a.bin"])
        self.assertEqual(self.longarm("read", server / "scratch"), b"keep")

    def test_a_folder_leaves_other_sources_under_its_name_alone_and_may_become_a_file(self):
        (self.folder / "link").symlink_to("in")
        server = self.serve("w/scratch=4", "w=link", "w/deep=in/deep/er")
        others = {"w/scratch", "w/deep/b c.txt"}
        for target, names in (("in/empty", {"w"}), ("in", {f"w/{name}" for name in FILES})):
            (self.folder / "link").unlink()
            (self.folder / "link").symlink_to(target)
            self.assertEqual(self.reload(server), "6 regions changed, 0 sources failed")
            self.assertEqual(set(self.regions(server)), names | others)

    def test_a_reader_keeps_the_contents_that_it_began_with(self):
        server = self.serve("a=in/a.bin")
        reader = self.start(LONGARM, "read", server / "a", "--transport", "tcp")
        first = reader.stdout.read(1)
        self.file("in/a.bin", "new")
        self.reload(server)
        self.assertEqual(self.longarm("read", server / "a"), b"new")
        self.assertTrue(first + reader.stdout.read() == FILES["a.bin"])

    def test_a_source_that_fails_stays_and_the_others_move(self):
        server = self.serve("a=in/.hidden", "b=in/empty")
        (self.folder / "in/.hidden").unlink()
        self.file("in/empty", "filled")
        self.assertEqual(self.reload(server), "1 region changed, 1 source failed")
        self.assertIn("error: kept 'a' as it was: cannot read 'in/.hidden'", server.log())
        self.assertEqual([self.longarm("read", server / name) for name in "ab"], [b"h", b"filled"])


class Copies(FolderCase):
    def test_a_copy_may_start_first_and_outlives_its_origin(self):
        copy = self.launch("w=@origin/w", "--name", "origin")
        origin = self.serve("w=in", "--name", "origin")
        digests = [[region["digest"] for region in server.report["regions"]] for server in (origin, copy.await_ready())]
        self.assertEqual(digests[0], digests[1])
        self.assertEqual(len(self.json("services", "origin")["services"]), 2)
        origin.process.kill()
        origin.process.wait()
        self.longarm("read", "@origin/w/", "-o", "out")
        self.assertTrue(self.tree("out") == FILES)

    def test_a_copy_by_address_takes_a_new_name_and_follows_on_sighup(self):
        origin = self.serve("w=in")
        copy = self.serve(f"one=longarm://{origin.address}/w/.hidden", f"all=longarm://{origin.address}/w/")
        self.assertEqual(self.reload(copy), "0 regions changed, 0 sources failed")
        self.file("in/.hidden", "newer")
        self.reload(origin)
        self.assertEqual(self.reload(copy), "2 regions changed, 0 sources failed")
        self.assertEqual([self.longarm("read", copy / name) for name in ("one", "all/.hidden")], [b"newer"] * 2)

    def test_replicas_follow_the_origin_on_sighup_and_never_each_other(self):
        origin = self.serve("w=in/.hidden", "--name", "origin")
        replicas = [self.serve("w=@origin/w", "--name", "origin") for _ in range(3)]
        self.file("in/.hidden", "newer")
        self.reload(origin)
        for replica in replicas:
            self.assertEqual(self.reload(replica), "1 region changed, 0 sources failed")
            self.assertEqual(self.longarm("read", replica / "w"), b"newer")

    def test_a_reload_asks_silent_servers_together(self):
        frozen = [self.serve("--name", "origin") for _ in range(3)]
        origin = self.serve("w=in/.hidden", "--name", "origin")
        copy = self.serve("w=@origin/w", "--name", "origin")
        self.file("in/.hidden", "newer")
        self.reload(origin)
        for server in frozen:
            self.addCleanup(server.process.send_signal, signal.SIGCONT)
            server.process.send_signal(signal.SIGSTOP)
        copy.process.send_signal(signal.SIGHUP)

        def connected_ports():
            rows = [line.split() for line in pathlib.Path("/proc/net/tcp").read_text().splitlines()[1:]]
            return {int(row[2].split(":")[1], 16) for row in rows if row[3] == "01"}

        self.eventually(lambda: {int(server.address.split(":")[1]) for server in frozen} <= connected_ports())
        self.eventually(lambda: self.longarm("read", copy / "w") == b"newer")

    def test_a_reader_can_wait_for_a_region(self):
        server = self.serve("w=in")
        reader = self.start(LONGARM, "read", server / "w/late", "--wait", stderr=subprocess.PIPE)
        self.assertRegex(reader.stderr.readline().decode(), "waiting for .*w/late")
        self.file("in/late", "here")
        self.reload(server)
        self.assertEqual(reader.communicate(timeout=PATIENCE)[0], b"here")

    def test_a_copy_that_gives_up_says_what_it_waited_for(self):
        self.refused(["serve", "w=@origin/w", "--timeout", "200ms", "--listen", "127.0.0.1:0"], "origin")


if __name__ == "__main__":
    unittest.main()
