"""Fast AutoAugment on scikit-learn's digits: 4 folds of 2 × 50 trials, then the final model.

jaxaug run --config=configs/digits_fast_autoaugment.py --workdir=runs/digits_fast_autoaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="fast_autoaugment")
    config.model.width = 16
    config.train.epochs = 30
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    config.search.folds = 4
    config.search.trials = 50
    config.search.keep = 5
    return config
