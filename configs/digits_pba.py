"""PBA on scikit-learn's digits: 8 children, then the final model under the winner's schedule.

jaxaug run --config=configs/digits_pba.py --workdir=runs/digits_pba
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="pba")
    config.model.width = 16
    config.train.epochs = 30
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    config.search.num_replicas = 8
    config.search.space = "autoaugment_search"  # Its lengths are shares of a side, not pixels.
    config.search.exclude = "sample_pairing"
    config.search.child_images = 512
    return config
