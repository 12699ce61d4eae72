"""Weight rounding that minimizes a layer's output error (GPTQ: Frantar et al., 2022)."""

import numpy as np

DAMPING = 0.01
BLOCK_SIZE = 384  # weights that compensate for each other's errors; the cost is quadratic in it


def round_weights(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Round `weights` (groups, filters, K) to integers whose magnitude is at most that of the largest weight.

    The `inputs` (groups, count, K) are correlated, so the weights that are not yet rounded can compensate for most of
    the error of each one that is. The error in the mean output is corrected by the bias.
    """
    limit, blocks = np.abs(weights).max().round(), -(-weights.shape[2] // BLOCK_SIZE)
    parts = zip(np.array_split(weights, blocks, 2), np.array_split(inputs, blocks, 2), strict=True)
    return np.concatenate([_round_block(*part, limit) for part in parts], axis=2)


def _round_block(weights: np.ndarray, inputs: np.ndarray, limit: float) -> np.ndarray:
    centered, count = inputs - inputs.mean(1, keepdims=True, dtype=np.float64), weights.shape[2]
    covariance = centered.mT @ centered
    variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / count
    inverse_cholesky = np.linalg.cholesky(
        np.linalg.inv(covariance + (DAMPING * variance + 1e-6) * np.eye(count)), upper=True
    )
    rounded, errors = np.empty_like(weights), np.zeros_like(weights)
    for k in range(count):
        compensated = weights[..., k] - (errors[..., :k] @ inverse_cholesky[:, :k, k, None])[..., 0]
        rounded[..., k] = compensated.round().clip(-limit, limit)
        errors[..., k] = (compensated - rounded[..., k]) / inverse_cholesky[:, k, k, None]
    return rounded
