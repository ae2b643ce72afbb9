"""Model weights: load any slice of a served checkpoint, publish a trainer's versions, and follow them."""

from ._publisher import Publisher
from ._reader import Follower, TensorSlice, Weights, async_open, follow, open
from ._subscriber import Subscriber
from ._versions import Version

__all__ = ["Follower", "Publisher", "Subscriber", "TensorSlice", "Version", "Weights", "async_open", "follow", "open"]
