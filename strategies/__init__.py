"""Flower strategies whose models travel through the codec layer."""

from strategies.base import CodedStrategy, RoundReport
from strategies.fedavg import FedAvg

__all__ = ["CodedStrategy", "FedAvg", "RoundReport"]
