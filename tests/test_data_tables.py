"""Tables of labels as people keep them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxaug
from jaxaug.data import load, summary

COUNT = 40
KINDS = ("cat", "dog")


@pytest.fixture
def table(tmp_path):
    """Writes a table on 40 images in images/. `row` is a format, or a function that gives one."""
    (tmp_path / "images").mkdir()
    for n, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (COUNT, 4, 4), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{n:04d}.png")

    def write(head, row, name="t.csv", numbers=range(COUNT)):
        lines = [
            (row(n) if callable(row) else row).format(
                **{"n": n, "f": f"images/{n:04d}.png", "k": KINDS[n % 2], "i": n % 2},
                **{"j": 1 - n % 2, "s": "test" if n >= 30 else "train", "late": int(n >= 30)},
                **{"early": n < 30, "p": n // 4, "fold": n // 10},
            )
            for n in numbers
        ]
        (tmp_path / name).write_text("\n".join([head, *lines]) + "\n")
        return tmp_path / name

    return write


def numbers(split):
    return [int(Path(name).stem) for name in split.names]


def labels(dataset):
    return {
        number: dataset.class_names[label]
        for split in dataset.splits().values()
        for number, label in zip(numbers(split), split.labels, strict=True)
    }


def said(dataset):
    return "\n".join(summary.warnings(summary.summarize(dataset), False))


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("id,label", "{n:04d},{k}"),
        ("id,label", "{n},{k}"),
        ("image_id,label", "{n:04d}.png,{k}"),
        ("filename,species", "{f},{k}"),
        ("filename,width,height,species", "/content/old/{f},{p},{fold},{k}"),
        ("user.id,image,emotion", "{p},{n:04d}.JPG,{k}"),
        (",image,class_id,class_name", "{j},{f},{i},{k}"),
        ("image,cat,dog", "{n:04d},{j}.0,{i}.0"),
        ("", "{n},{f},{k}"),
        ("", "{f},{k},{s}"),
        ("", "{f} {k}"),
        ("path,label,notes", lambda n: '{f},{k},"5 inch' if n == 30 else "{f},{k},fine"),
        ("path,notes,label", lambda n: '{f},",{k}' if n in (5, 15) else "{f},fine,{k}"),
        ("path,notes,label", '{f},"two, or\nmore, lines",{k}'),
        ("path,label", lambda n: "{f}," + (KINDS[n % 2].upper() if n < 4 else "{k}")),
    ],
)
def test_every_row_is_read_where_one_reading_fits(head, row, table):
    dataset = load(table(head, row))
    assert labels(dataset) == {n: KINDS[n % 2] for n in range(COUNT)} and not dataset.skipped


@pytest.mark.parametrize(
    ("heading", "cell", "split"),
    [
        *((heading, "{s}", "test") for heading in ("phase", "dataset", "fold", "whatever")),
        ("is_valid", "{late}", "val"),
        ("is_train", "{early}", "test"),
        ("test", "{late}", "test"),
    ],
)
def test_a_split_is_kept_under_any_heading(heading, cell, split, table):
    path = table(f"path,species,{heading}", "{f},{k}," + cell)
    assert numbers(load(path).splits()[split]) == list(range(30, 40))
    assert min(numbers(load(path, split_column="none").splits()[split])) < 30


def test_folds_are_named_and_one_can_be_tested_on(table):
    path = table("path,species,fold", "{f},{k},{fold}")
    assert "data.split_column to 'fold=3'" in said(load(path))
    assert numbers(load(path, split_column="fold=3").test) == list(range(30, 40))


def test_tables_beside_train_csv_are_its_other_splits_if_they_have_labels(table):
    train = table("id,breed", "{n:04d},{k}", "train.csv", range(30))
    table("id,sex", "{n:04d},{k}", "test.csv", range(30, 40))
    assert len(labels(load(train))) == 30 and "test.csv is not used" in said(load(train))
    table("breed,id", "{k},{n:04d}", "test.csv", range(30, 40))
    assert numbers(load(train).test) == list(range(30, 40))


@pytest.mark.parametrize(("heading", "asked"), [("patient_id", None), ("farm", "farm")])
def test_a_group_stays_on_one_side(heading, asked, table):
    path = table(f"path,label,{heading}", "{f},{k},{p}")
    for options, apart in (({"group_column": asked}, True), ({"group_column": "none"}, False)):
        groups = [{n // 4 for n in numbers(s)} for s in load(path, **options).splits().values()]
        assert (sum(map(len, groups)) == 10) == apart


def test_folders_in_the_paths_give_the_split(table, tmp_path):
    for n, path in enumerate(sorted((tmp_path / "images").iterdir())):
        (folder := tmp_path / ("test" if n >= 30 else "train")).mkdir(exist_ok=True)
        path.rename(folder / path.name)
    assert numbers(load(table("id,label", "{n},{k}")).test) == list(range(30, 40))


def test_a_few_bad_rows_are_skipped_and_listed(table):
    bad = ["{f},-1,train", "{f},NA,train", "{f},,train", "{f},{k},soon", "{f},{k},train,x"]
    bad += ["{f},cat,train\n{f},dog,train", "{f},c\x1bt,train"]
    dataset = load(table("path,label,split", lambda n: bad[n] if n < 7 else "{f},{k},{s}"))
    assert sorted(labels(dataset)) == list(range(7, 40)) and dataset.class_names == KINDS
    assert len(dataset.skipped) == 7 and "\x1b" not in said(dataset)
    for part in ("line 3: images/0001.png is unlabelled", "'soon'", "more cells", "two labels"):
        assert part in said(dataset)


def test_a_one_hot_column_may_be_called_train_and_a_total_is_no_class(table):
    assert load(table("image,bus,train", "{f},{j},{i}")).class_names == ("bus", "train")
    path = table("id,label", lambda n: "Total,39" if n == 39 else "{n},{k}")
    assert load(path).class_names == KINDS and "line 41: names no image" in said(load(path))


def test_a_lost_training_image_is_not_replaced_by_a_test_image_of_its_name(table, tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "images/0005.png").rename(tmp_path / "test/0005.png")
    dataset = load(table("id,label", "{n},{k}", "train.csv"))
    assert 5 not in labels(dataset) and len(dataset.skipped) == 1


def test_labels_that_look_multiple_are_said_to(table):
    path = table("path,labels", lambda n: "{f}," + ("rust", "scab", "rust scab")[n % 3])
    assert "look multiple: 'rust scab'" in said(load(path))
    path = table("path,labels", lambda n: "{f}," + ("oak", "red oak", "elm")[n % 3])
    assert not said(load(path))


@pytest.mark.parametrize(
    ("head", "row", "options", "message"),
    [
        ("path,kind,site", "{f},{k},{fold}", {}, "'kind', 'site' could be.*data.label_column"),
        ("path,subject,pose", "{f},{p},{k}", {}, "'subject', 'pose' could be"),
        ("path,class,target", "{f},{k},{p}", {}, "'class', 'target' could be"),
        ("a,b,label", "{f},images/000{i}.png,{k}", {"path_column": "c"}, "'a', 'b', 'label'"),
        ("id,label", "x{n},{k}", {}, "no column names image files.*'id', 'label'.*data.dir"),
        ("path,label,split", "{f},{k},{late}", {}, "'split' looks like a split.*'split=1'"),
        ("path,label,is_valid", "{f},{k},{early}", {}, "true of most rows.*data.split_column"),
        ("path,label", "{f},{k}", {"group_column": "patient"}, "data.group_column is 'patient'"),
        ("path,label", "{f},{k},{n}", {}, "40 rows are bad: line 2 has more.*line 3 has more"),
        ("path,label", "{f},", {}, "no row with an image and a label"),
    ],
)
def test_an_unclear_table_gets_the_cause_and_the_field(head, row, options, message, table):
    with pytest.raises(jaxaug.InputError, match=rf"t\.csv.*{message}"):
        load(table(head, row), **options)


def test_columns_can_be_named(table):
    path = table("before,after,kind,site", lambda n: f"images/{39 - n:04d}.png" + ",{f},{k},{p}")
    with pytest.raises(jaxaug.InputError, match=r"data\.path_column"):
        load(path)
    assert labels(load(path, path_column="after", label_column="Kind"))[0] == "cat"


def test_a_table_that_is_not_utf8_or_a_folder_that_needs_its_table(table, tmp_path):
    table("path,label", "{f},{k}").write_bytes(b"path,label\nx.png,caf\xe9\n")
    with pytest.raises(jaxaug.InputError, match=r"t\.csv.*not UTF-8"):
        load(tmp_path / "t.csv")
    with pytest.raises(jaxaug.InputError, match=r"give the table of labels as the data: 't\.csv'"):
        load(tmp_path)
