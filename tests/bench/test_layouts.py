"""Miniature copies of each layout, as the data sets' own loaders expect them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from trt3dad.bench.accuracy.cases import Plan, synthetic_part
from trt3dad.bench.accuracy.layouts import Reading, find_parts
from trt3dad.bench.accuracy.synth import open_sampler, write_set
from trt3dad.bench.progress import quietly
from trt3dad.errors import Trt3dadError
from trt3dad.sim.samples import Conditions

POINTS = np.random.default_rng(0).uniform(1, 9, (30, 3)).round(3)
LABELS = (np.arange(30) % 7 == 0).astype(float)


def created(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def text(path, rows=POINTS, delimiter=" "):
    np.savetxt(created(path), rows, fmt="%.6f", delimiter=delimiter)


def pcd(path):
    header = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 30\nHEIGHT 1\n"
    np.savetxt(created(path), POINTS, header=header + "VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 30\nDATA ascii", comments="")


def stl(path):
    facets = np.zeros(28, [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    facets["corners"] = POINTS[np.arange(28)[:, None] + np.arange(3)]
    created(path).write_bytes(bytes(80) + np.uint32(28).tobytes() + facets.tobytes())


def only_part(root, **reading):
    (part,) = find_parts(root, Reading(**reading))
    return part, {case.name: case for case in part.cases}


def labels(part):
    return sorted((case.kind, case.level or "", int(np.count_nonzero(case.load().mask))) for case in part.cases)


def test_minishift(tmp_path):
    for name in ("train/good/0", "train/good/1", "test/good/0", "test/Areal/easy/0", "test/Scratch/hard/0"):
        text(tmp_path / f"nut/{name}.txt")
    text(tmp_path / "nut/gt/Areal/easy/0.txt", LABELS)
    text(tmp_path / "nut/gt/Scratch/hard/0.txt", 1 - LABELS)
    part, _ = only_part(tmp_path)
    assert (part.name, len(part.references)) == ("nut", 2)
    assert labels(part) == [("areal", "easy", 5), ("good", "", 0), ("scratch", "hard", 25)]


def test_real3d(tmp_path):
    for name in (
        "train/60_template",
        "test/1_good",
        "test/2_good_cut",
        "test/3_sink",
        "test/4_bulge_cut",
        "test/5_temp",
    ):
        pcd(tmp_path / f"fish/{name}.pcd")
    for name in ("3_sink", "4_bulge_cut"):
        text(tmp_path / f"fish/gt/{name}.txt", np.column_stack([POINTS[::-1], LABELS]))
    part, cases = only_part(tmp_path)
    assert labels(part) == [("bulge", "", 5), ("good", "", 0), ("good", "", 0), ("sink", "", 5)]
    np.testing.assert_allclose(cases["3_sink.pcd"].load().scan.points, POINTS[::-1])


def test_anomaly_shapenet(tmp_path):
    for name in ("train/cap3_template0", "test/cap3_positive0", "test/cap3_concavity1"):
        pcd(tmp_path / f"cap3/{name}.pcd")
    text(tmp_path / "cap3/GT/cap3_concavity1.txt", np.column_stack([POINTS, LABELS]), delimiter=",")
    assert labels(only_part(tmp_path)[0]) == [("concavity", "", 5), ("good", "", 0)]


def test_mulsen(tmp_path):
    pytest.importorskip("scipy")
    for name in ("train/0", "test/good/0", "test/hole/2", "test/hole/10"):
        stl(tmp_path / f"cube/Pointcloud/{name}.stl")
    created(tmp_path / "cube/RGB/GT/hole/data.csv").write_text("object,RGB,infrared,pointcloud\n2,1,0,0\n10,1,0,1\n")
    text(tmp_path / "cube/Pointcloud/GT/hole/10.txt", POINTS[:4], delimiter=",")
    part, cases = only_part(tmp_path)
    assert labels(part) == [("good", "", 0), ("good", "", 0), ("hole", "", 4)]
    sample = cases["hole/10.stl"].load()
    assert len(sample.scan) == len(part.references[0]) == 30
    np.testing.assert_allclose(sample.scan.points[sample.mask], np.unique(POINTS[:4], axis=0), rtol=1e-6)


def test_mvtec(tmp_path):
    pytest.importorskip("scipy")
    for split in ("train/good", "validation/good", "test/good", "test/crack"):
        organised = POINTS.reshape(5, 6, 3).astype(np.float32)
        tifffile.imwrite(created(tmp_path / f"bagel/{split}/xyz/000.tiff"), organised, photometric="rgb")
        Image.new("RGB", (6, 5)).save(created(tmp_path / f"bagel/{split}/rgb/000.png"))
    mask = np.zeros((5, 6), np.uint8)
    mask[0, 0] = mask[1, 1] = mask[4, 5] = 254
    Image.fromarray(mask).save(created(tmp_path / "bagel/test/crack/gt/000.png"))
    part, cases = only_part(tmp_path)
    assert labels(part) == [("crack", "", 3), ("good", "", 0)]
    assert cases["crack/000.tiff"].load().mask[[0, 7, 29]].tolist() == [1, 1, 2]
    assert len(part.references) == 1


def test_plain_folders_lend_references_that_are_then_not_tested(tmp_path):
    for name in ("Good/1", "Good/2", "Good/10", "BAD/a", "BAD/crack/b"):
        text(tmp_path / f"{name}.xyz")
    (tmp_path / "Good/notes.txt").write_text("Scanned on the night shift\n")
    part, cases = only_part(tmp_path, references=2)
    assert [path.name for path in part.references] == ["1.xyz", "2.xyz"]
    assert {name: case.kind for name, case in cases.items()} == {
        "Good/10.xyz": "good",
        "BAD/a.xyz": "bad",
        "BAD/crack/b.xyz": "crack",
    }
    assert len(only_part(tmp_path, references=0)[1]) == 5
    with pytest.raises(Trt3dadError, match="too few to spare 5"):
        only_part(tmp_path)


@pytest.mark.parametrize(
    ("view", "unit"), [("whole", "m"), ("whole", "mm"), pytest.param("frame", "m", marks=pytest.mark.slow)]
)
def test_what_synth_writes_reads_back(tmp_path, view, unit):
    sampler = open_sampler("cover", Conditions(view=view, points=3000, background=True))
    plan = Plan(seed=4, references=2, good=1, bad=1, kinds=["areal", "oversize"], levels=["medium"])
    write_set(sampler, plan, tmp_path, unit, quietly)
    part, _ = only_part(tmp_path)
    assert (len(part.references), len(part.background)) == (2, 2 if view == "frame" else 0)
    for read, made in zip(part.cases, synthetic_part("", sampler, plan).cases, strict=True):
        assert (read.kind, read.level, read.load().depth_mm) == (made.kind, made.level, made.load().depth_mm)
        np.testing.assert_array_equal(read.load().mask, made.load().mask)
        np.testing.assert_allclose(read.load().scan.points_mm(unit), made.load().scan.points_mm("m"), atol=1e-4)
    with pytest.raises(Trt3dadError, match="not an empty folder"):
        write_set(sampler, plan, tmp_path, unit, quietly)


def test_missing_truth_and_unknown_folders_are_named(tmp_path):
    with pytest.raises(Trt3dadError, match="no good/ and bad/"):
        only_part(tmp_path)
    for name in ("train/good/0", "test/sphere/easy/0"):
        text(tmp_path / f"nut/{name}.txt")
    with pytest.raises(Trt3dadError, match=r"gt/sphere/easy/0\.txt: cannot read"):
        only_part(tmp_path)[0].cases[0].load()
    with pytest.raises(Trt3dadError, match="no part 'bolt'; choose from nut"):
        list(find_parts(tmp_path, Reading(), ["bolt"]))
