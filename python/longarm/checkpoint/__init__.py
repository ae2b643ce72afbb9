"""Training checkpoints in other hosts' buckets, for `torch.distributed.checkpoint`."""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]
