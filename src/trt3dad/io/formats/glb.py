"""Binary glTF, through trimesh. Its unit should be metres, but many programs write their own, so it declares none."""

from typing import IO

import numpy as np
import trimesh

from trt3dad.errors import ScanError
from trt3dad.io.formats import Stored
from trt3dad.io.formats.reading import MAX_FACES, check_count
from trt3dad.io.meshes import Mesh


def read(file: IO[bytes]) -> Stored:
    if b"KHR_draco_mesh_compression" in file.read(1 << 20):  # without its decoder, trimesh gives zeros
        raise ScanError("its mesh is compressed with Draco; export it without compression")
    file.seek(0)
    return assembled(trimesh.load_scene(file, "glb", process=False, skip_materials=True))


def assembled(scene: trimesh.Scene) -> Mesh:
    """Every body of a scene, each where the scene places it."""
    placed = [(T, scene.geometry[name]) for T, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    bodies = [(T, body) for T, body in placed if isinstance(body, trimesh.Trimesh)]
    check_count(sum(len(body.faces) for _, body in bodies), "faces", MAX_FACES)
    if not bodies:
        raise ScanError("it holds no solid or surface; export the part's bodies")
    # A mirrored copy winds the other way.
    triangles = [
        (body.triangles @ T[:3, :3].T + T[:3, 3])[:, :: -1 if np.linalg.det(T) < 0 else 1] for T, body in bodies
    ]
    vertices = np.concatenate(triangles).reshape(-1, 3)
    return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3))
