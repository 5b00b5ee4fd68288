"""Federated learning on Flower that sends far fewer bytes."""
