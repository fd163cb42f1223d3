"""Training and evaluation of one replica."""

from jaxaug.learner.mixing import Mixing
from jaxaug.learner.optimizer import Optimization
from jaxaug.learner.preprocess import Preprocess
from jaxaug.learner.scores import Scores, Scoring
from jaxaug.learner.sgd import Learner, TrainState

__all__ = ["Learner", "Mixing", "Optimization", "Preprocess", "Scores", "Scoring", "TrainState"]
