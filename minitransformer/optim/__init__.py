"""Optimisers and learning-rate schedules. Read `adam.py` first."""

from minitransformer.optim.adam import Adam
from minitransformer.optim.muon import Muon
from minitransformer.optim.optimizer import Optimizer
from minitransformer.optim.schedules import linear_rate, paper_rate
from minitransformer.optim.sgd import SGD

__all__ = ["SGD", "Adam", "Muon", "Optimizer", "linear_rate", "paper_rate"]
