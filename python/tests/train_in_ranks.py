"""For test_checkpoint.py: runs a program on several ranks for each line `RANKS LOCATION STEP` of the input.

The ranks are forked, since importing torch takes longer than the training. In the save of STEP, rank 0 commits its
files, and the others never start theirs. A further line then kills them all.
"""

import multiprocessing
import os
import runpy
import socket
import sys
import threading

import torch

from longarm.checkpoint import Writer


def run_rank(program, rank, location, stuck_at):
    write_data = Writer.write_data

    def get_stuck(writer, *arguments):
        if writer._step != stuck_at:
            return write_data(writer, *arguments)
        if rank == 0:
            write_data(writer, *arguments)
            os.write(1, b"stuck\n")
        threading.Event().wait()

    Writer.write_data = get_stuck
    os.environ["RANK"], sys.argv = str(rank), [program, location]
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    torch.set_num_threads(1)
    runpy.run_path(sys.argv[1])  # For its imports.
    torch.optim.AdamW([torch.zeros(1)])  # And for those that the first optimizer makes.
    fork = multiprocessing.get_context("fork")
    for line in sys.stdin:
        count, location, step = line.split()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        os.environ.update(WORLD_SIZE=count, MASTER_ADDR="127.0.0.1", MASTER_PORT=port, GLOO_SOCKET_IFNAME="lo")
        ranks = [fork.Process(target=run_rank, args=(sys.argv[1], r, location, int(step))) for r in range(int(count))]
        for rank in ranks:
            rank.start()
        if int(step):
            sys.stdin.readline()
            for rank in ranks:
                rank.kill()
        for rank in ranks:
            rank.join()
        print("ended with", *(rank.exitcode for rank in ranks), flush=True)
