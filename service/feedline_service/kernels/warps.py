"""Ops that move pixels by a matrix."""

import cv2
import numpy as np

from feedline import ops
from feedline._specs.values import fixed
from feedline_service.chain import Chain, kernel
from feedline_service.imaging.resize import OPENCV
from feedline_service.kernels.scene import Scene, add_move
from feedline_service.rng import Rng


@kernel(ops.RandomPerspective)
def random_perspective(op: ops.RandomPerspective, chain: Chain) -> None:
    def move(scene: Scene, rng: Rng) -> None:
        height, width = scene.size
        if not rng.chance(op.p) or min(height, width) < 2:
            return
        reach = [int(op.distortion_scale * (side // 2)) + 1 for side in (width, height)]
        corners = np.array([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
        pulls = np.array([[rng.below(pixels) for pixels in reach] for _ in corners])
        pulled = np.where(corners, corners - pulls, pulls)
        matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), pulled.astype(np.float32))
        scene.warp(matrix, scene.size, op.interpolation, fixed(op.fill))

    chain.notes.implementations.add(OPENCV)
    add_move(chain, op.field, move)
