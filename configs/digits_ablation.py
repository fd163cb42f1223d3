"""η_θ × N for the paper's OHL on scikit-learn's digits, with three seeds and the controls.

jaxaug sweep --config=configs/digits_ablation.py --workdir=runs/digits_ablation
"""

import jaxaug


def get_config():
    config = jaxaug.make_config(data="digits", model="small", search="ohl")
    config.data.train_size = 300  # With all 1,222, every arm is within an image or two of 100%.
    config.model.width = 16
    config.train.epochs = 60
    config.train.batch_size = 32
    config.train.steps_per_round = 18
    config.train.learning_rate = 0.05
    return config


def get_sweep():
    return {"grid": {"search.eta_theta": (0.05, 0.5), "search.num_replicas": (2, 4)}, "seeds": 3}
