"""Ops that move pixels by a matrix."""

import math

import cv2
import numpy as np

from feedline import ops
from feedline._specs.values import fixed
from feedline_service.core.rng import Rng
from feedline_service.fields.field import Shape
from feedline_service.media.images.processor import UNUSUAL_PATHS
from feedline_service.media.images.resize import OPENCV
from feedline_service.media.images.warp import affine_matrix, avoids_ipp
from feedline_service.transforms.chain import Chain, kernel
from feedline_service.transforms.image_steps import Motion, Moves, add_move
from feedline_service.transforms.scene import Scene


def _add_warp(chain: Chain, name: str, motion: Motion, size: Shape | None = None) -> None:
    chain.notes.implementations |= {OPENCV, *UNUSUAL_PATHS}
    add_move(chain, name, motion, Moves.WARP, size)


@kernel(ops.RandomPerspective)
def random_perspective(op: ops.RandomPerspective, chain: Chain) -> None:
    _add_warp(chain, op.field, _pull_corners)
    if avoids_ipp(op.interpolation, chain.fields[op.field].dtype):
        chain.notes.implementations.add("opencv warps floats without IPP")


def _pull_corners(op: ops.RandomPerspective, scene: Scene, rng: Rng) -> None:
    height, width = scene.size
    if not rng.chance(op.p) or min(height, width) < 2:
        return
    reach = [int(op.distortion_scale * (side // 2)) + 1 for side in (width, height)]
    corners = np.array([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
    pulls = np.array([[rng.below(pixels) for pixels in reach] for _ in corners])
    pulled = np.where(corners, corners - pulls, pulls).astype(np.float32)
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), pulled)
    # Above a scale of a half the corners can cross, which would fold the picture.
    depths = (
        matrix[2, 2] + np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ matrix[2, :2]
    )
    if cv2.isContourConvex(pulled) and (depths > 0).all():
        scene.warp(matrix, scene.size, op.interpolation, fixed(op.fill))


@kernel(ops.RandomAffine)
def random_affine(op: ops.RandomAffine, chain: Chain) -> None:
    _add_warp(chain, op.field, _warp_affine)


def _warp_affine(op: ops.RandomAffine, scene: Scene, rng: Rng) -> None:
    shear = fixed(op.shear)
    height, width = scene.size
    x_reach, y_reach = op.translate[0] * width, op.translate[1] * height
    matrix = affine_matrix(
        (width / 2, height / 2),
        degrees=rng.uniform(*fixed(op.degrees)),
        shift=(round(rng.uniform(-x_reach, x_reach)), round(rng.uniform(-y_reach, y_reach))),
        scale=rng.uniform(*op.scale),
        shear=(rng.uniform(*shear[:2]), rng.uniform(*shear[2:])),
    )
    scene.warp(matrix, scene.size, op.interpolation, fixed(op.fill))


@kernel(ops.RandomRotation)
def random_rotation(op: ops.RandomRotation, chain: Chain) -> None:
    _add_warp(chain, op.field, _rotate, (None, None) if op.expand else None)


def _rotate(op: ops.RandomRotation, scene: Scene, rng: Rng) -> None:
    height, width = size = scene.size
    degrees = -rng.uniform(*fixed(op.degrees))
    if op.expand:
        size = _turned_size(height, width, math.radians(degrees))
    shift = ((size[1] - width) / 2, (size[0] - height) / 2)
    matrix = affine_matrix((width / 2, height / 2), degrees=degrees, shift=shift)
    scene.warp(matrix, size, op.interpolation, fixed(op.fill))


def _turned_size(height: int, width: int, angle: float) -> tuple[int, int]:
    cos, sin = (round(abs(value), 12) for value in (math.cos(angle), math.sin(angle)))
    if not cos:
        return width, height

    def grown(side: int, other: int) -> int:
        """By as much at both ends."""
        return side + 2 * math.ceil((side * cos + other * sin - side) / 2)

    return grown(height, width), grown(width, height)
