"""The default search in a run: its options, its data, its round and its controls.

The rule is in `jaxaug/tuning/`, and `jaxaug/factors.py` runs it on JAX.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import msgspec

from jaxaug import factors
from jaxaug.data.feed import Chunk
from jaxaug.data.shares import gather
from jaxaug.devices.absent import program
from jaxaug.devices.replicas import by_batch, pick
from jaxaug.learner import TrainState
from jaxaug.models import Weights
from jaxaug.schema import Record
from jaxaug.search.plain import plain_round
from jaxaug.search.population import Population
from jaxaug.search.protocol import Control, Metrics, Outcome
from jaxaug.search.rounds import CompiledSearch, SamplingRunner
from jaxaug.search.task import Task
from jaxaug.tuning import rule, space

ROUNDS = 24
_BATCHES_AT_ONCE = 4  # A forward pass keeps no activations, so it can take more images.


class Tuned(NamedTuple):
    shared: TrainState
    factors: rule.State


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Probing:
    search: factors.FactorSearch
    probes: int


def _recipe(label: str, policy: str, crops: bool, cuts: bool = False) -> Control:
    def for_side(side: int) -> dict[str, Any]:
        pad = max(side // 8, 1) * crops
        own = {"data.pad": pad, "data.flip": crops, "data.cutout": side // 2 * cuts}
        return own | {"data.border": "reflect" if crops else "black"}

    return Control(
        label, lambda _: {"search.name": "none", "policy.name": policy}, for_side=for_side
    )


class Factors(CompiledSearch):
    """The default search, which tunes a policy of independent factors while the model trains.

    `jaxaug.factors.FactorSearch` has the equation.

    Example:
        >>> config = jaxaug.make_config(data="digits", search="factors")
        >>> config.search.exclude = "cutout"
    """

    class Options(Record, frozen=True):
        exclude: str | tuple[str, ...] = ()
        probes: Annotated[float, msgspec.Meta(gt=0, le=10)] = 0.3
        """The images that the search scores, for each that is trained on."""

    finds_crops = True
    controls: ClassVar[Mapping[str, Control]] = {
        "none": _recipe("no policy", "none", crops=False),
        "crop_flip": _recipe("crop, flip", "none", crops=True),
        "trivial_augment": _recipe("TrivialAugment", "trivial_augment", crops=False),
        "full_recipe": _recipe("crop, flip, TrivialAugment, Cutout", "trivial_augment", True, True),
    }

    def __init__(self, task: Task, options: Any) -> None:
        task.require_validation()
        most = min(len(task.val or ()), len(task.train), _BATCHES_AT_ONCE * task.part_size)
        images, self._probes = rule.sizes(options.probes * task.images_per_round, most)
        cost = round(images * (self._probes + 2) * (1 - rule.WINDING_DOWN))
        super().__init__(SamplingRunner(task, 1, (images, images), cost, thins=True))
        self._exclude = options.exclude

    @functools.cached_property
    def core(self) -> factors.FactorSearch:
        return factors.for_images(self.runner.task.train.images, exclude=self._exclude)

    def init(self) -> Tuned:
        return self.runner.placement.put(Tuned(self.runner.init(), self.core.init()))

    def round(self) -> tuple[Any, _Probing]:
        return factors_round, _Probing(self.core, self._probes)

    def export(self, state: Tuned) -> Outcome:
        return Outcome(self.core.export(state.factors), state.shared.scored)

    def findings(self, state: Tuned) -> list[str]:
        return self.core.findings(state.factors)

    @classmethod
    def check(cls, options: Any) -> None:
        space.excluded(options.exclude)

    @classmethod
    def rounds_wanted(cls, options: Any) -> int | None:
        return ROUNDS

    @classmethod
    def report(cls, options: Any) -> Mapping[str, Any]:
        return {"parts": "factors"}


def factors_round(
    population: Population,
    probing: _Probing,
    state: Tuned,
    train: Iterable[Chunk],
    val: Iterable[Chunk],
    held_out: Iterable[Chunk],
    seen: Iterable[Chunk],
) -> tuple[Tuned, Metrics]:
    """Trains under the policy as it stands, and then tests its factors on the model."""
    policy: Any = _Winding(probing.search, state.factors)
    shared, metrics = plain_round(population, policy, state.shared, train, val)
    after = _probed(population, probing, Tuned(shared, state.factors), [*seen], [*held_out])
    metrics |= {"gap": after.gap, "strengths": after.strength}
    return population.placement.everywhere((Tuned(shared, after), metrics))


class _Winding(NamedTuple):
    """Like a schedule, it has a policy for each point of training."""

    search: factors.FactorSearch
    state: rule.State

    def at(self, progress: Any) -> Any:
        return self.search.policy(self.state, progress)


@program
def _probed(population: Population, probing: _Probing, state: Tuned, *samples: list[Chunk]) -> Any:
    def one(shared: Any, weights: Weights) -> rule.State:
        population, before, step, (seen, held_out) = shared
        return probing.search.update(
            before,
            jax.random.fold_in(population.stream("probes"), step),
            functools.partial(population.learner.logits, weights),
            seen=_labelled(seen),
            held_out=_labelled(held_out),
            progress=step / population.learner.optimization.total_steps,
            probes=probing.probes,
        )

    own = (population, state.factors, state.shared.step, samples)
    placement = population.placement
    return pick(placement.map(one, own, placement.fork(state.shared.weights)), 0)


def _labelled(chunks: list[Chunk]) -> Any:
    parts = [
        (gather(c.images, by_batch(rows)), c.labels[rows]) for c in chunks for rows in c.batches
    ]
    return jax.tree.map(lambda *each: by_batch(jnp.concatenate(each)), *parts)
