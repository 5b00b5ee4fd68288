"""NumPyClient subclasses, and the adapter that feeds them Flower's Messages."""

from clients.adapter import answer
from clients.ditto import DittoClient
from clients.personal import PersonalClient
from clients.torch_client import TorchClient

__all__ = ["DittoClient", "PersonalClient", "TorchClient", "answer"]
