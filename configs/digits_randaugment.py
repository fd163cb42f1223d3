"""RandAugment's grid on scikit-learn's digits: 8 cells, then the final model under the best.

jaxaug run --config=configs/digits_randaugment.py --workdir=runs/digits_randaugment
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="randaugment")
    config.model.width = 16
    config.train.epochs = 30
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    config.search.num_ops = (1, 2)
    config.search.magnitudes = (3, 9, 15, 21)
    return config
