"""The command with a GPU, which is the stand-in, and with none."""
import ctypes.util
import unittest

from harness import BUILD, Case


class WithTheStandIn(Case):
    def setUp(self):
        super().setUp()
        self.env["LD_LIBRARY_PATH"] = f"{BUILD}/stand-in"

    def test_doctor_names_each_gpu_and_its_way(self):
        findings = {finding["subject"]: finding for finding in self.json("doctor")["findings"]}
        self.assertEqual(findings["GPU 1"]["text"], "Stand-in GPU, 4 GiB, driver for CUDA 12.4")
        self.assertEqual(findings["GPU 1 by tcp"]["level"], "ok")
        self.assertIn("way: pinned host pieces", findings["GPU 1 by tcp"]["text"])

    def test_bench_uses_the_gpu_that_it_is_given(self):
        server = self.serve("scratch=8M")
        for transport in ("local", "tcp"):
            for kind, target in (("read", server / "scratch"), ("write", server / "scratch"), ("call", server.address)):
                options = ["--size", "64K", "--batch", "2", "--seconds", "50ms", "--transport", transport]
                self.assertGreater(self.json("bench", kind, target, "--gpu", "1", *options)["operations"], 0)
                failing = {**self.env, "STAND_IN_FAIL": "cuMemcpyAsync"}
                self.refused(["bench", kind, target, "--gpu", "1", *options], "CUDA_ERROR", env=failing)
        self.refused(["bench", "read", server / "scratch", "--gpu", "2"], "no GPU 2")
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        self.refused(["bench", "read", server / "scratch", "--gpu", "0"], "CUDA_VISIBLE_DEVICES")

    def test_the_example_runs(self):
        self.succeeds(f"{BUILD}/bin/10_gpu")


@unittest.skipIf(ctypes.util.find_library("cuda"), "this host has a CUDA driver")
class WithNoDriver(Case):
    def test_asking_for_a_gpu_is_an_error_and_doctor_only_notes_it(self):
        self.refused(["bench", "read", self.serve("scratch=1M") / "scratch", "--gpu", "0"], "cannot load the CUDA")
        levels = [finding["level"] for finding in self.json("doctor")["findings"] if finding["subject"] == "GPUs"]
        self.assertEqual(levels, ["note"])


if __name__ == "__main__":
    unittest.main()
