"""AutoAugment on scikit-learn's digits: 64 small children, then the final model.

jaxaug run --config=configs/digits_autoaugment.py --workdir=runs/digits_autoaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="autoaugment")
    config.model.width = 16
    config.train.epochs = 30
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    config.search.trials = 64
    config.search.child_width = 8
    config.search.child_images = 512
    config.search.child_epochs = 15
    return config
