"""OHL on scikit-learn's digits, in under a minute on a laptop. Nothing is downloaded.

jaxaug run --config=configs/quickstart.py --workdir=runs/quickstart
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="ohl")
    config.model.width = 16
    config.search.num_replicas = 4
    config.train.epochs = 40
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    return config
