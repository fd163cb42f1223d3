"""The per-image and perturbed estimators, θ's terms, and the prior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import log, needs_cifar, quick_config

import jaxaug
from jaxaug import spaces
from jaxaug.config import fields
from jaxaug.data.catalog import planted
from jaxaug.data.feed import Chunk
from jaxaug.learner import credit
from jaxaug.ohl.distribution import Distribution
from jaxaug.training.job import Job

pytestmark = pytest.mark.slow

# Upside down, 6 and 9 or 2 and 5 are alike; at brightness 0 nothing is left.
SCALES = [spaces.Scale("brightness", (0,)), spaces.Scale("rotate", (5, 10), "random")]
spaces.register(SPACE := spaces.Space("one_bad_op", [*SCALES, spaces.Scale("invert")], fill=0))


def config_of(estimator, **options):
    own = {"estimator": estimator, "space": "one_bad_op", "num_replicas": None} | options
    train = {"train.epochs": 20, "data.flip": False, "data.pad": 0, "data.cutout": 0}
    return quick_config(**train, **{k if "." in k else f"search.{k}": v for k, v in own.items()})


def finish(config):
    search = Job(fields.check(config), None).search
    state = search.init()
    for index in range(search.rounds):
        state, metrics = search.step(state, index)
    return np.asarray(metrics["marginals"])


def test_an_images_reward_is_what_a_small_step_on_it_gains():
    task = Job(fields.check(quick_config("none")), None).task
    learner, train, val = task.learner, task.train, task.val
    weights, inputs = (
        learner.init(jax.random.key(0)).weights,
        learner.preprocess.normalize(train.images[:4]),
    )
    chunk = Chunk(val.images, val.labels, np.arange(len(val))[None])

    def log_p(params, inputs, labels):
        logits, _ = learner.model.apply(weights._replace(params=params), inputs, None)
        return jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels]

    def score(params):
        return jnp.exp(log_p(params, learner.preprocess.normalize(val.images), val.labels)).mean()

    def gain(image, label):
        step = jax.grad(lambda params: log_p(params, image[None], label[None])[0])(weights.params)
        return jax.jvp(score, (weights.params,), (step,))[1]

    @jax.jit
    def both(chunk, inputs, labels):
        direction = credit.validation_gradient(learner, weights, chunk)
        return credit.alignment(learner, weights, direction, inputs, labels), jax.vmap(gain)(
            inputs, labels
        )

    rewards, gains = both(chunk, inputs, train.labels[:4])
    assert np.abs(gains).min() > 0
    np.testing.assert_allclose(rewards, gains, rtol=1e-3)


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
def test_the_terms_gradient_is_that_of_the_expected_reward(link):
    distribution = Distribution.over(SPACE, ("op", "element", "pair"), link, "ops", 1.0)
    rng, zeros = np.random.default_rng(0), distribution.zeros()
    shares = distribution.policy(zeros).op_shares()
    assert shares == pytest.approx(dict.fromkeys(SPACE.ops, 1 / 3))
    assert distribution.divergence(zeros) == pytest.approx(0, abs=1e-6)

    theta, reward = jax.tree.map(lambda x: rng.normal(size=x.shape), zeros), rng.normal(size=16)
    exact = jax.grad(lambda theta: distribution.policy(theta).weights @ reward)(theta)
    evidence = (distribution.policy(theta).weights * reward)[None]
    estimate = distribution.gradient(theta, evidence, jnp.ones(1))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), estimate, exact)
    assert distribution.divergence(theta) > 0.01


def test_per_image_finds_the_harmful_ops_with_one_replica_in_one_program(tmp_path, compilations):
    result = jaxaug.run(config_of("per_image", **{"runtime.report": True}), tmp_path)
    assert compilations.count("jit(ohl_round)") == 1 and result.images_trained == 20 * 256
    brightness, *rotations, invert = log(tmp_path)[-1]["marginals"]
    assert max(brightness, invert) < 0.25 / 3 and min(rotations) > 0.25
    assert result.op_shares["identity"] == pytest.approx(0.25)  # The strength is not learned.
    page = (tmp_path / "report.html").read_text()
    assert "help most on this data: rotate." in page and "turned away from them: " in page
    val = jaxaug.data.load("digits", val_size=100).val
    predicted = jaxaug.load_model(tmp_path).probabilities(val.images).argmax(-1)
    assert result.val_accuracy == pytest.approx((predicted == val.labels).mean())

    compilations.clear()
    held = finish(config_of("per_image", kl_weight=20))
    shuffled = finish(config_of("per_image", shuffle_rewards=True))
    assert not compilations
    assert np.abs(held - 0.25).max() < 0.05 and shuffled[[0, 3]].sum() > 0.25


def test_per_image_works_with_several_replicas_on_data_that_streams():
    marginals = finish(config_of("per_image", num_replicas=2, **{"runtime.stream": True}))
    assert marginals[[0, 3]].sum() < 0.25


def test_perturbed_turns_away_from_the_op_that_blanks_the_image():
    config = config_of("perturbed", num_replicas=4, sigma=1)
    shares = [finish(fields.overridden(config, {"seed": seed}))[0] for seed in range(3)]
    assert np.mean(shares) < 0.18
    with pytest.raises(jaxaug.InputError, match="must be even"):
        fields.check(config_of("perturbed", num_replicas=3))


def test_ohl_by_name_is_the_papers_and_without_a_name_is_per_image():
    configs = [jaxaug.make_config(search=name) for name in ("ohl", None)]
    own = (fields.overridden(config, {"search.eta_theta": 0.1}) for config in configs)
    named, default = (Job(fields.check(config), None) for config in own)
    chosen = [
        [job.settings.search[f] for f in ("estimator", "num_replicas", "terms")]
        for job in (named, default)
    ]
    assert chosen == [["reinforce", 8, "pair"], ["per_image", 1, "op+element"]]


@needs_cifar
@pytest.mark.parametrize("name", planted.TASKS)
def test_a_planted_label_can_be_read_from_the_image_until_a_harmful_op_is_applied(
    name, cifar_folder
):
    train, task = jaxaug.data.load(name, dir=cifar_folder).train, planted.TASKS[name]
    labels = train.labels % len(task.properties)

    def features(images):
        """The mean and the spread of each channel in each quarter."""
        quarters = np.reshape(images, (-1, 2, 16, 2, 16, 3)) / 255
        return (
            np.reshape([quarters.mean((2, 4)), quarters.std((2, 4))], (2, -1, 12))
            .swapaxes(0, 1)
            .reshape(-1, 24)
        )

    reader = LinearDiscriminantAnalysis().fit(features(train.images), labels)
    clean = reader.score(features(train.images[:300]), labels[:300])
    assert clean > 0.8 and len(np.unique(train.labels)) == 2 * len(task.properties)
    for op in task.harmful:
        policy = jaxaug.policies.from_choices(
            [step] for step in spaces.get("ohl_extended").ops[op].elements()
        )
        transform = jaxaug.pillow.Transform(policy, seed=0)
        changed = [np.asarray(transform(Image.fromarray(image))) for image in train.images[:300]]
        assert reader.score(features(changed), labels[:300]) < clean - 0.2, op
