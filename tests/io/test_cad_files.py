import numpy as np
import pytest
import trimesh

from trt3dad.errors import ScanError
from trt3dad.io.formats import apart
from trt3dad.io.scans import decode_scan, read_mesh


def step_tetrahedron(unit):
    """A faceted solid with corners 2, 3 and 4 units from the origin."""
    corners = [(0, 0, 0), (2, 0, 0), (0, 3, 0), (0, 0, 4)]
    lines = [f"#{10 + i}=CARTESIAN_POINT('',({x}.,{y}.,{z}.));" for i, (x, y, z) in enumerate(corners)]
    for i, face in enumerate([(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]):
        a, b, c = np.array(corners, float)[list(face)]
        n, at = ",".join(f"{v:.1f}" for v in np.cross(b - a, c - a)), 100 + 10 * i
        lines += [
            f"#{at}=POLY_LOOP('',({','.join(f'#{10 + corner}' for corner in face)}));",
            f"#{at + 1}=FACE_OUTER_BOUND('',#{at},.T.);#{at + 2}=DIRECTION('',({n}));",
            f"#{at + 3}=AXIS2_PLACEMENT_3D('',#{10 + face[0]},#{at + 2},$);#{at + 4}=PLANE('',#{at + 3});",
            f"#{at + 5}=FACE_SURFACE('',(#{at + 1}),#{at + 4},.T.);",
        ]
    return f"""ISO-10303-21;
HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;
DATA;
{chr(10).join(lines)}
#20=CLOSED_SHELL('',(#105,#115,#125,#135));#21=FACETED_BREP('',#20);
#30=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));#31=LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),#30);
#32=DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.);#33=(CONVERSION_BASED_UNIT('INCH',#31)LENGTH_UNIT()NAMED_UNIT(#32));
#34=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#{33 if unit == "inch" else 30}))
REPRESENTATION_CONTEXT('',''));#35=FACETED_BREP_SHAPE_REPRESENTATION('',(#21),#34);
#40=APPLICATION_CONTEXT('');#41=PRODUCT_CONTEXT('',#40,'');#42=PRODUCT('a','a','',(#41));
#43=PRODUCT_DEFINITION_FORMATION('','',#42);#44=PRODUCT_DEFINITION_CONTEXT('',#40,'');
#45=PRODUCT_DEFINITION('','',#43,#44);#46=PRODUCT_DEFINITION_SHAPE('','',#45);
#47=SHAPE_DEFINITION_REPRESENTATION(#46,#35);
ENDSEC;
END-ISO-10303-21;
""".encode()


def two_boxes():
    scene, box = trimesh.Scene(), trimesh.creation.box((4, 2, 1))
    scene.add_geometry(box, geom_name="base")
    scene.add_geometry(box, geom_name="lid", transform=trimesh.transformations.translation_matrix((10, 0, 5)))
    return scene


@pytest.mark.parametrize(("unit", "mm"), [("mm", 1), ("inch", 25.4)])
def test_a_step_file_is_read_in_the_unit_that_it_states(tmp_path, unit, mm):
    pytest.importorskip("cascadio")
    (tmp_path / "a.STP").write_bytes(step_tetrahedron(unit))
    mesh = read_mesh(tmp_path / "a.STP")
    assert mesh.unit == "mm"
    np.testing.assert_allclose(mesh.vertices.max(axis=0), np.multiply((2, 3, 4), mm), rtol=1e-5)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(4 * mm**3, rel=1e-4)


@pytest.mark.parametrize(("suffix", "unit"), [("glb", None), ("3mf", "mm")])
def test_bodies_lie_where_their_assembly_places_them(suffix, unit):
    if suffix == "3mf":
        pytest.importorskip("lxml")
    scan = decode_scan(two_boxes().export(file_type=suffix), f"a.{suffix}")
    assert scan.unit == unit
    np.testing.assert_allclose([scan.points.min(axis=0), scan.points.max(axis=0)], [[-2, -1, -0.5], [12, 1, 5.5]])


@pytest.mark.parametrize("suffix", ["glb", "3mf", "step"])
def test_a_file_that_is_cut_short_is_refused(suffix):
    pytest.importorskip("cascadio")
    whole = step_tetrahedron("mm") if suffix == "step" else two_boxes().export(file_type=suffix)
    with pytest.raises(ScanError, match="cut short"):
        decode_scan(whole[: len(whole) * 3 // 4], f"a.{suffix}")


def test_a_decoder_that_crashes_or_hangs_stops_only_its_file(monkeypatch):
    assert apart.decode_apart("print('noise', flush=True); decoded = data[::-1]", b"abc", 1 << 30) == b"cba"
    for statements in "os.abort()", "decoded = bytearray(1 << 31)":
        with pytest.raises(ScanError, match="damaged"):
            apart.decode_apart(statements, b"", 1 << 30)
    monkeypatch.setattr(apart, "MAX_DECODING_S", 0.05)
    with pytest.raises(ScanError, match="takes over"):
        apart.decode_apart("while True: pass", b"", 1 << 30)
