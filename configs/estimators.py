"""The per-image estimator beside its controls, at a size that two CPU cores allow.

Three planted tasks, two natural ones and one that overfits, all with the estimator's defaults.
With --config.data.dir, both data sets' files go in that folder.

jaxaug sweep --config=configs/estimators.py --workdir=runs/estimators
"""

import jaxaug

TASKS = {
    name: {"data.source": f"planted_{name}", "data.train_size": 2000, "train.epochs": 40}
    for name in ("exposure", "color", "position")
} | {
    "cifar10": {"data.source": "reduced_cifar10", "train.epochs": 20},
    "fashion": {"data.source": "fashion_mnist", "data.train_size": 4000, "train.epochs": 20},
    "overfit": {"data.source": "cifar10", "data.train_size": 1000, "train.epochs": 80}
    | {"data.pad": 0, "data.flip": False},
}


def get_config(tasks=""):
    config = jaxaug.make_config(data="reduced_cifar10", model="small", search="ohl")
    config.search.estimator = "per_image"
    config.data.val_size = 500
    config.data.image_size = 32
    config.data.cutout = 0  # Runs this short underfit with it.
    config.model.width = 16
    config.train.epochs = 20
    config.train.batch_size = 64
    config.train.learning_rate = 0.1
    return config


def get_sweep(tasks=""):
    """`tasks` names some of them, such as "exposure,color"; the default is all."""
    paper = {"search.estimator": "reinforce", "search.num_replicas": 4}
    return {
        "grid": {"task": {name: TASKS[name] for name in (tasks.split(",") if tasks else TASKS)}},
        "seeds": 3,
        "baselines": {"the paper's estimator": paper},
        "with_validation": True,
    }
