import numpy as np
import pytest

from trt3dad import DepthFrame, Detector, Settings, calibrate, read_camera, read_scan
from trt3dad.io.recordings import read_recording


@pytest.mark.slow
def test_castle(data, engines, device):
    camera, paths = read_camera(data / "castle.camera.json"), sorted((data / "castle").glob("*.png"))
    bank = calibrate(paths[::4], settings=Settings.preset(scene={"max_depth_mm": 330}), camera=camera, engines=engines)
    frame = read_scan(paths[21], camera)
    distances_mm = np.linalg.norm(frame.points_mm() - frame.points_mm()[200 * 640 + 380], axis=1).reshape(480, 640)
    cone = np.nan_to_num(1 - distances_mm / 10).clip(0) * 5 / frame.mm_per_count
    with Detector(bank, engines, device) as detector:
        passing = [
            detector.inspect(read_scan(path, camera)).verdict == "pass" for path in paths if path not in paths[::4]
        ]
        dented = detector.inspect(DepthFrame(frame.depth + cone, camera))
        others = [
            read_scan(path, read_camera(data / "tabletop/camera.json")) for path in (data / "tabletop").glob("*.png")
        ]
        others += [DepthFrame(frame.depth[:, ::-1], camera), read_scan(data / "tabletop/milk.pcd")]
        assert "pass" not in [detector.inspect(scan).verdict for scan in others]
    assert passing.count(False) <= 1
    assert dented.defects[0].kind == "dent"
    assert np.linalg.norm(dented.defects[0].center_mm - frame.points_mm()[200 * 640 + 380]) < 10


@pytest.mark.slow
def test_cartons(data, engines, device):
    bank = calibrate([data / f"cartons/small_box_{number}_raw.ply" for number in (1, 2, 4, 5, 6)], engines=engines)
    names = ["small_box_8", "small_box_10", "medium_box_0", "medium_box_1"]
    with Detector(bank, engines, device) as detector:
        verdicts = [detector.inspect(read_scan(data / f"cartons/{name}_raw.ply")).verdict for name in names]
    assert verdicts == ["pass", "pass", "reject", "reject"]


@pytest.mark.slow
def test_a_ring_of_views_joins_into_one_template(data, engines, device):
    paths = sorted((data / "bunny").glob("*.xyz"))
    bank = calibrate(paths[::3], engines=engines)
    with Detector(bank, engines, device) as detector:
        verdicts = [detector.inspect(read_scan(path)).verdict for path in paths if path not in paths[::3]]
    assert len(bank.templates) == 1
    assert len(bank.references) >= 11  # screening may take one out
    assert verdicts.count("pass") >= 21


@pytest.mark.slow
def test_a_ring_closes_though_its_views_drift(data, device):
    paths = sorted((data / "bunny").glob("*.xyz"))[1::3]
    bank = calibrate(paths, settings=Settings(checks=("shape",)), device=device)
    assert len(bank.templates) == 1
    assert len(bank.references) >= 11  # screening may take one out


@pytest.mark.slow
def test_a_lone_scan_in_coarse_depth_steps_passes_its_own_bank(data, device):
    pytest.importorskip("rosbags")
    scan = next(read_recording(data / "recordings/pointcloud2.bag")).scan
    bank = calibrate([scan], settings=Settings(checks=("shape",)))
    assert Detector(bank, device=device).inspect(scan).verdict == "pass"
