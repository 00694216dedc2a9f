import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.identity.plain import uploaded
from trt3dad.runtime.encoders import open_encoder
from trt3dad.runtime.identity.canonical import principal_rotation
from trt3dad.runtime.identity.limit import identity_limit, wrong_distance
from trt3dad.runtime.identity.model import IdentityModel
from trt3dad.runtime.identity.settings import IdentitySettings
from trt3dad.runtime.identity.views import begin_views
from trt3dad.sim.parts import build_part
from trt3dad.sim.poses import moved, random_turn


@given(st.lists(st.floats(0, 1.5), max_size=40), st.floats(0.3, 1.2))
def test_good_scans_pass_unless_they_score_as_wrong_objects_and_then_all_but_two(good, wrong):
    limit = identity_limit(good, max(len(good), 1), wrong)
    above = [score for score in good if score > limit]
    assert len(above) <= 2
    assert all(score > wrong for score in above)
    assert limit <= max([wrong, *good])


def test_more_parts_tighten_the_limit_down_to_half_way():
    limits = [identity_limit([0.1] * parts, parts, 0.9) for parts in (1, 4, 10_000)]
    assert limits == pytest.approx([0.9, 0.7, 0.504])


@pytest.mark.parametrize("name", ["bracket", "housing", "flange"])
def test_rescans_in_any_pose_pass_and_a_rod_does_not(device, engines, name):
    settings, encoder, rng = IdentitySettings(), open_encoder(device, engines, "small"), np.random.default_rng(7)

    def appearance(points):
        points = moved(random_turn(rng), points)
        return begin_views(device, encoder, uploaded(device, points), settings, principal_rotation(points))()

    part = build_part(name)
    rescans = [appearance(part.sample(6000, rng)[0]) for _ in range(23)]
    model = IdentityModel.from_appearances(rescans[:3], settings)
    limit = identity_limit(model.held_out_distances(), 3, wrong_distance(model, encoder.cohort))
    rod = appearance(rng.uniform(size=(6000, 3)) * (1, 0.05, 0.05))
    assert max(map(model.distance, rescans[3:])) < limit < model.distance(rod)
