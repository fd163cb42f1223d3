"""What timm, torchvision and transformers call the arrays of our ResNets."""

from collections.abc import Iterator

from jaxaug.models.pretrained.checkpoint import Arrays, Checkpoint, Library
from jaxaug.models.resnet import STAGES

_FAMILY = "ResNet"
_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_HEAD = {"timm": "fc", "transformers": "classifier.1"}


def library_of(checkpoint: Checkpoint) -> Library | None:
    """Whose ResNet this is, if it is one."""
    if checkpoint.count("encoder.stages.0.layers."):
        return "transformers"
    return "timm" if checkpoint.count("layer1.") else None


def read(checkpoint: Checkpoint, library: Library) -> tuple[str, Arrays]:
    """The name of our model, and the arrays under its names."""
    if library == "timm":
        checkpoint.require_architecture(_FAMILY, r"([a-z]+_)?resnet\d+(_v1b)?")
    else:
        checkpoint.require(
            _FAMILY,
            model_type="resnet",
            hidden_act="relu",
            downsample_in_first_stage=False,
            downsample_in_bottleneck=False,  # The stride would be on the first 1×1 layer.
        )
    depth = _depth(checkpoint, library)
    return f"resnet{depth}_imagenet", checkpoint.renamed(_FAMILY, names(depth, library))


def names(depth: int, library: Library) -> dict[str, str]:
    """The library's name for each of our arrays. Loading and exporting both follow it."""
    table = {"head/kernel": f"{_HEAD[library]}.weight", "head/bias": f"{_HEAD[library]}.bias"}
    for ours, in_timm, in_transformers in _layers(depth):
        own = f"{in_transformers}.convolution", f"{in_transformers}.normalization"
        conv, norm = in_timm if library == "timm" else own
        table[f"{ours}/conv/kernel"] = f"{conv}.weight"
        table |= {f"{ours}/norm/{field}": f"{norm}.{theirs}" for field, theirs in _NORM.items()}
    return table


def _layers(depth: int) -> Iterator[tuple[str, tuple[str, str], str]]:
    """Each convolution with its batch norm: our name, timm's two, and transformers' name."""
    yield "stem", ("conv1", "bn1"), "embedder.embedder"
    bottleneck = depth >= 50
    blocks = [(stage, index) for stage, count in enumerate(STAGES[depth]) for index in range(count)]
    for number, (stage, index) in enumerate(blocks):
        ours = f"blocks/{number}"
        timm = f"{_stage(stage, 'timm')}{index}"
        transformers = f"{_stage(stage, 'transformers')}{index}"
        for n, layer in enumerate(("first", "second", "third")[: 2 + bottleneck]):
            pair = f"{timm}.conv{n + 1}", f"{timm}.bn{n + 1}"
            yield f"{ours}/{layer}", pair, f"{transformers}.layer.{n}"
        if not index and (stage or bottleneck):
            pair = f"{timm}.downsample.0", f"{timm}.downsample.1"
            yield f"{ours}/shortcut", pair, f"{transformers}.shortcut"


def _stage(stage: int, library: Library) -> str:
    """What stands before the number of a block of this stage."""
    return f"layer{stage + 1}." if library == "timm" else f"encoder.stages.{stage}.layers."


def _depth(checkpoint: Checkpoint, library: Library) -> int:
    stages = tuple(checkpoint.count(_stage(stage, library)) for stage in range(4))
    bottleneck = names(50, library)["blocks/0/third/conv/kernel"] in checkpoint.tensors
    for depth, own in STAGES.items():
        if own == stages and (depth >= 50) == bottleneck:
            return depth
    raise checkpoint.refusal(
        f"has stages of {stages} {'bottleneck' if bottleneck else 'basic'} blocks, so it is not "
        "ResNet-18, -50 or -200"
    )
