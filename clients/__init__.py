"""NumPyClient subclasses, and the adapter that feeds them Flower's Messages."""

from clients.adapter import answer
from clients.torch_client import TorchClient

__all__ = ["TorchClient", "answer"]
