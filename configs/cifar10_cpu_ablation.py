"""η_θ × N for the paper's OHL, on so few CIFAR-10 images that a model overfits without a policy.

jaxaug sweep --config=configs/cifar10_cpu_ablation.py --workdir=runs/cifar10_cpu_ablation

It suits two CPU cores. docs/ablation.md has the results.
"""

import jaxaug

EPOCHS = 80


def get_config():
    config = jaxaug.make_config(data="cifar10", model="lean", search="ohl")
    config.data.train_size = 1000
    config.data.val_size = 1000
    config.data.cutout = 0  # Crops and flips stay on.
    config.model.width = 24
    config.train.epochs = EPOCHS
    return config


def get_sweep():
    uniform = {"search.eta_theta": 0.0, "search.num_replicas": 1}
    per_image = {
        "search.estimator": "per_image",
        "search.eta_theta": 0.05,
        "search.num_replicas": 1,
    }
    return {
        "grid": {"search.eta_theta": (0.05, 0.25), "search.num_replicas": (2, 4, 8)},
        "seeds": 3,
        "baselines": {
            "uniform, twice as long": uniform | {"train.epochs": 2 * EPOCHS},
            "per-image OHL": per_image,
            "default search": {"search.name": "factors"},
        },
    }
