"""Flower strategies whose models travel through the codec layer."""

from strategies.base import CodedStrategy
from strategies.fedavg import FedAvg
from strategies.fedbuff import FedBuff
from strategies.fedpns import FedPNS
from strategies.report import RoundReport

__all__ = ["CodedStrategy", "FedAvg", "FedBuff", "FedPNS", "RoundReport"]
