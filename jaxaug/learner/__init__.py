"""Training and evaluation of one replica."""

from jaxaug.learner.optimizer import Recipe
from jaxaug.learner.preprocess import Preprocess
from jaxaug.learner.sgd import Learner, Scores, TrainState

__all__ = ["Learner", "Preprocess", "Recipe", "Scores", "TrainState"]
