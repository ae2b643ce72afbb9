"""The guide's job, under Debian's Slurm. The daemons are the test's own, and each node is a network namespace."""
import os
import shutil

from harness import LONGARM, MIB, SOURCE, noise
from site_case import GATEWAY, SiteCase, guide_block, main_in_namespaces

SLURM = SOURCE / "build/slurm"
JOB = SOURCE / "packaging/slurm/job.sh"
NODES = ("node1", "node2")
NOBODY = 65534
WEIGHTS = noise(3 * MIB)
CONFIGURATION = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge/socket
PluginDir={plugins}
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=8 RealMemory=131072
PartitionName=all Nodes=ALL Default=YES
"""
TRAIN = """#!/bin/sh -e
longarm read 127.0.0.1/weights/model.bin --transport local -o "read-by-$SLURMD_NODENAME"
"""


class Slurm(SiteCase):
    def start_cluster(self):
        self.require((SLURM / "complete").exists(), "Slurm is missing; `scripts/test test` unpacks it")
        self.need_isolation("slurmd needs root, to start jobs as their user")
        self.make_network()
        self.succeeds("hostname", "login")
        self.name(GATEWAY, "login")

        # The job's user may be unable to reach the checkout. Slurm looks for slurmstepd in /usr/sbin alone.
        for folder in ("munge", "bin", "slurm"):
            os.mkdir(f"/run/{folder}")
        self.succeeds("mount", "--bind", SLURM / "usr", "/run/slurm")
        os.symlink("/run/slurm/sbin/slurmstepd-wlm", "/run/bin/slurmstepd")
        self.succeeds("mount", "-t", "overlay", "-o", "lowerdir=/run/bin:/run/slurm/sbin:/usr/sbin",
                      "none", "/usr/sbin")
        self.addCleanup(self.succeeds, "umount", "--lazy", "/usr/sbin")
        shutil.copy(LONGARM, "/run/bin")
        [plugins] = [f"/run/slurm/{path.relative_to(SLURM / 'usr')}" for path in SLURM.glob("usr/lib/*/slurm-wlm")]
        self.file("/run/slurm.conf", CONFIGURATION.format(plugins=plugins))
        self.env = {"PATH": "/run/bin:/run/slurm/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder),
                    "LD_LIBRARY_PATH": f"{plugins}:{os.path.dirname(plugins)}", "SLURM_CONF": "/run/slurm.conf"}

        self.succeeds("mungekey", "--create", "--keyfile=/run/munge/key")
        self.daemon("munged", "munged", "--foreground", "--key-file=/run/munge/key", "--socket=/run/munge/socket",
                    "--pid-file=/run/munge/pid", "--seed-file=/run/munge/seed")
        self.eventually(lambda: os.path.exists("/run/munge/socket"))
        prefixes = {node: self.add_host(node) for node in NODES}
        for node in NODES:
            self.name(self.addresses[node], node)
        self.daemon("slurmctld", "slurmctld-wlm", "-D")
        self.eventually(lambda: "Running as primary" in self.logs["slurmctld"].read_text())
        for node in NODES:
            self.daemon(node, *prefixes[node], "slurmd-wlm", "-D")
        self.eventually(lambda: self.execute("sinfo", "--noheader", "--format=%D %t").stdout == b"2 idle\n")

    def as_user(self, *command):
        return self.succeeds("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *command).decode()

    def run_job(self, command, nodes):
        """Returns its state, and the nodes on which the training has read the checkpoint."""
        job = self.as_user("env", "SBATCH_OUTPUT=output", "sh", "-c",
                           command.replace("sbatch", f"sbatch --parsable --nodes={nodes}")).strip()

        def ended():
            state = self.as_user("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T").strip()
            return state not in ("PENDING", "RUNNING", "COMPLETING") and state

        self.logs["job"] = self.folder / "output"
        state = self.eventually(ended)
        readers = sorted(self.folder.glob("read-by-*"))
        for path in readers:
            self.assertTrue(path.read_bytes() == WEIGHTS)
            path.unlink()
        self.assertEqual(list(self.folder.glob(".longarm*")), [], "the token is left behind")
        self.eventually(lambda: self.execute("pgrep", "--exact", "longarm").returncode == 1)
        return state, len(readers)

    def test_every_node_reads_the_checkpoint_and_failures_end_the_job(self):
        self.start_cluster()
        shutil.copy(JOB, self.folder)
        self.file("my checkpoint/model.bin", WEIGHTS)
        os.symlink("my checkpoint", self.folder / "checkpoint")
        self.file("train", TRAIN).chmod(0o755)
        self.file("unreadable", "").chmod(0)
        os.chown(self.folder, NOBODY, NOBODY)

        command = guide_block("console", "sbatch").removeprefix("$ ")
        self.assertEqual(self.run_job(command, nodes=1), ("COMPLETED", 1), self.log_tails())
        self.assertEqual(self.run_job(command, nodes=2), ("COMPLETED", 2), self.log_tails())
        self.assertEqual(self.run_job("sbatch job.sh unreadable ./train", nodes=2), ("FAILED", 0), self.log_tails())
        self.assertIn("Permission denied", self.logs["job"].read_text())


if __name__ == "__main__":
    main_in_namespaces(as_real_root=True)
