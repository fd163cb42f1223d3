"""Presents a Flax module, NNX or Linen, as pure init and apply functions."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen, nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxaug import trees
from jaxaug.errors import InputError

Factory = Callable[..., nnx.Module | linen.Module]

# The argument by which a module's __call__ learns its mode, and the value that means training.
_MODE_ARGUMENTS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


class Weights(NamedTuple):
    """A model's trained parameters, and its other arrays, such as batch statistics.

    Example:
        >>> model = jaxaug.models.build("small", num_classes=10, image_shape=(8, 8, 1), width=4)
        >>> params, stats = model.init(key)
    """

    params: dict[str, Any]
    stats: dict[str, Any]
    """Whatever else the module keeps, such as batch statistics."""


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """`apply(weights, inputs, key)` gives float32 logits and new stats; no key is evaluation.

    Example:
        >>> model = jaxaug.models.build("small", num_classes=10, image_shape=(8, 8, 1), width=4)
        >>> logits, _ = model.apply(model.init(key), jnp.zeros((2, 8, 8, 1)), None)
        >>> logits.shape
        (2, 10)
    """

    init: Callable[[PRNGKeyArray], Weights]
    apply: Callable[
        [Weights, Float[Array, "B H W C"], PRNGKeyArray | None],
        tuple[Float[Array, "B classes"], dict[str, Any]],
    ]
    num_classes: int
    parameters: int
    pretrained: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Arrays, by path, that take the place of some of `init`'s."""
    from_images: Callable[[Any], dict[str, Any]] | None = None
    """Gives further such arrays from a sample of normalised training images."""
    trained: frozenset[str] | None = None
    """With a frozen backbone, the paths of the only parameters that are trained."""
    in_float16: bool = False
    """Whether it was asked to compute in float16, so that its derivatives need scaling."""

    def shapes(self) -> Weights:
        """What `init` gives, as shapes alone. It computes nothing."""
        return jax.eval_shape(lambda: self.init(jax.random.key(0)))


def adapt(factory: Factory, num_classes: int, image_shape: tuple[int, ...], **extra: Any) -> Model:
    """Builds a module, passing `factory` those of the offered arguments that it names."""
    offered = {"num_classes": num_classes, "channels": image_shape[2], "image_shape": image_shape}
    accepted = arguments_of(factory)

    def build(key: PRNGKeyArray) -> Any:
        arguments = offered | extra | {"rngs": nnx.Rngs(key)}
        return factory(**{name: value for name, value in arguments.items() if name in accepted})

    # The one build that is traced gives the module's kind, its structure and its shapes.
    found = []

    def outline() -> Any:
        module = build(jax.random.key(0))
        graph, *states = _split(module) if isinstance(module, nnx.Module) else (module,)
        found.append(graph)
        return states

    states = jax.eval_shape(outline)
    sample = jax.ShapeDtypeStruct((2, *image_shape), jnp.float32)
    if states:
        init, apply = _from_nnx(build, found[0], *states)
        weights = Weights(_named(states[0]), _named(states[3]))
    elif isinstance(found[0], linen.Module):
        init, apply = _from_linen(found[0], sample)
        weights = jax.eval_shape(lambda: init(jax.random.key(0)))
    else:
        raise InputError(f"A model is a Flax NNX or Linen module, got {type(found[0]).__name__}.")

    logits, _ = jax.eval_shape(apply, weights, sample, None)
    if logits.shape != (2, num_classes):
        raise InputError(
            f"The model maps 2 images to logits of shape {logits.shape}, "
            f"but the data has {num_classes} classes."
        )
    size = sum(x.size for x in jax.tree.leaves(weights.params))
    return Model(init, apply, num_classes, size, from_images=getattr(factory, "from_images", None))


def arguments_of(factory: Factory) -> Collection[str]:
    """The arguments that a factory names. NNX's metaclass hides a class's own from `inspect`."""
    target = factory.func if isinstance(factory, functools.partial) else factory
    named = inspect.signature(target.__init__ if inspect.isclass(target) else target).parameters
    return named.keys() - getattr(factory, "keywords", {}).keys()


def _mode(module: Any, training: bool) -> dict[str, Any]:
    accepted = inspect.signature(type(module).__call__).parameters
    return {name: training == on for name, on in _MODE_ARGUMENTS.items() if name in accepted}


def _split(module: nnx.Module) -> Any:
    return nnx.split(module, nnx.Param, nnx.RngKey, nnx.RngCount, ...)


def _named(state: nnx.State) -> dict[str, Any]:
    return {path.removesuffix("/value"): leaf for path, leaf in trees.by_path(state).items()}


def _filled(like: nnx.State, leaves: dict[str, Any]) -> nnx.State:
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[path] for path in _named(like)])


def _from_nnx(
    build: Callable[[PRNGKeyArray], nnx.Module], graph: nnx.GraphDef, *outline: nnx.State
) -> tuple[Callable, Callable]:
    params, keys, counts, stats = outline

    def init(key: PRNGKeyArray) -> Weights:
        _, params, _, _, stats = _split(build(key))
        return Weights(_named(params), _named(stats))

    def apply(weights: Weights, inputs: Array, key: PRNGKeyArray | None) -> tuple[Array, dict]:
        base = jax.random.key(0) if key is None else key
        streams = {
            path: jax.random.split(jax.random.fold_in(base, number), like.shape)
            for number, (path, like) in enumerate(_named(keys).items())
        }
        module = nnx.merge(
            graph,
            _filled(params, weights.params),
            _filled(keys, streams),
            jax.tree.map(jnp.zeros_like, counts),
            _filled(stats, weights.stats),
        )
        module.eval() if key is None else module.train()
        logits = module(inputs, **_mode(module, key is not None))
        after = _named(_split(module)[4])
        return logits.astype(jnp.float32), {path: after[path] for path in weights.stats}

    return init, apply


def _from_linen(module: linen.Module, sample: jax.ShapeDtypeStruct) -> tuple[Callable, Callable]:
    def init(key: PRNGKeyArray) -> Weights:
        variables = dict(module.init(key, jnp.zeros_like(sample), **_mode(module, False)))
        return Weights(variables.pop("params"), variables)

    def apply(weights: Weights, inputs: Array, key: PRNGKeyArray | None) -> tuple[Array, dict]:
        logits, changed = module.apply(
            {"params": weights.params, **weights.stats},
            inputs,
            rngs=key,  # Linen derives every stream that it is not given from this one.
            mutable=[] if key is None else list(weights.stats),
            **_mode(module, key is not None),
        )
        return logits.astype(jnp.float32), weights.stats | dict(changed)

    return init, apply
