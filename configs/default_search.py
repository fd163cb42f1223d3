"""The default search beside four hand-made recipes and the per-image estimator, on ten small tasks.

python benchmarks/small_tasks.py tasks/
jaxaug sweep --config=configs/default_search.py:tasks --workdir=runs/default_search
"""

import jaxaug

FINE_TUNING = {"model.pretrained": "timm/resnet18.a1_in1k", "data.image_size": 64}
# For each task: its file, its epochs, and any other fields.
TASKS = {
    "CIFAR-10, 8,000": ("cifar_8000", 5, {}),
    "CIFAR-10, 2,000": ("cifar_2000", 20, {}),
    "CIFAR-10, 2,000, long": ("cifar_2000", 60, {}),
    "turned": ("turned", 20, {}),
    "exposure": ("exposure", 12, {}),
    "colour": ("color", 12, {}),
    "position": ("position", 12, {}),
    "Fashion-MNIST": ("fashion", 20, {}),
    "MNIST": ("mnist", 50, {}),
    "fine-tuning": ("cifar_600", 5, FINE_TUNING),
}


def get_config(folder="tasks"):
    config = jaxaug.make_config(data=f"{folder}/cifar_2000.npz")
    config.train.epochs = 20
    return config


def get_sweep(folder="tasks"):
    tasks = {
        task: {"data.source": f"{folder}/{name}.npz", "train.epochs": epochs, **own}
        for task, (name, epochs, own) in TASKS.items()
    }
    per_image = {"search.name": "ohl", "search.estimator": "per_image"}
    return {"grid": {"task": tasks}, "baselines": {"per-image OHL": per_image}, "seeds": 3}
