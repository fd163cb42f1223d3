"""The docs' links lead somewhere, and their examples run in order, as they are written."""

import re

import pytest
from support import ROOT

import jaxaug


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(code, names):
    exec(compile(code, "<example>", "exec"), names)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 100
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


@pytest.mark.slow
def test_a_hand_written_loop_learns_theta_in_sixty_lines():
    (whole, sharded, *others), names = examples("own_loop.md"), {"__name__": "__main__"}
    assert len(whole.splitlines()) <= 60
    run(whole, names)
    assert names["shares"]["brightness"] < 0.15
    before = names["state"].theta["op"]
    run(sharded, names)
    assert (names["state"].theta["op"] != before).all()
    for code in others:
        run(code, names)
        assert names["state"].theta["op"].any()
    assert "quarter turns are not safe" in names["search"].findings(names["tuned"])[0]
    assert not names["tuned"].strength[:3].any()


@pytest.mark.parametrize("page", ["own_loop.md", "extending.md"])
def test_the_examples_use_public_names_only(page):
    for path in re.findall(r"\bjaxaug((?:\.\w+)+)", "".join(examples(page))):
        owner = jaxaug
        for name in path.split(".")[1:]:
            assert name in owner.__all__, path
            owner = getattr(owner, name)


@pytest.mark.slow
def test_each_extension_takes_at_most_ten_lines_and_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code in examples("extending.md"):
        assert len(code.splitlines()) <= 10, code
        run(code, names)
    assert names["theta"].loc["rotate ±10"].abs().max() > 0
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 8


def a_torch_loop():
    """What the page on PyTorch takes its reader to have."""
    import torch
    import torchvision

    sets = (torchvision.datasets.FakeData(32, (3, 8, 8), random_offset=n) for n in (0, 99))
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 10))
    own = {"model": model, "optimizer": torch.optim.SGD(model.parameters()), "epochs": 2}
    return own | dict(zip(("train_set", "val_set"), sets, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["policies.md", "pytorch.md"])
def test_the_other_pages_examples_run(page, tmp_path, monkeypatch):
    pytest.importorskip("timm")
    monkeypatch.chdir(tmp_path)
    (policy := jaxaug.policies.trivial_augment()).save("runs/b/policy.json")
    names = {"__name__": "__main__"} | (a_torch_loop() if page == "pytorch.md" else {})
    for code in examples(page):
        run(code, names)
    spec = names["policy"].spec if page == "pytorch.md" else names["policy"].to_spec()
    assert spec.op_shares() == policy.op_shares()
