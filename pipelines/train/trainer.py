"""The training step: a network, its optimizer and its exponential moving average (EMA), on one worker's device."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from east_core.model.losses import LossConfig, compute_distillation_loss, compute_loss_terms
from east_core.model.network import East
from pipelines.train.recipe import Recipe
from pipelines.train.sampler import get_rank_batch_indices

MIN_STEPS_TO_COMPILE = 5000  # compiling takes a minute or two, and saves some milliseconds a step
INITIAL_LOSS_SCALE = 1024  # torch's default overflows for several steps, at the start and after each resume


class NetworkWithLoss(nn.Module):
    """The network and its loss in one module, so that they are compiled together."""

    def __init__(self, network: nn.Module, loss: LossConfig, distillation_weight: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.loss, self.distillation_weight, self.dtype = network, loss, distillation_weight, dtype

    def forward(self, pixels: Tensor, labels: Tensor, teacher_raw: Tensor | None) -> dict[str, Tensor]:
        """Return the loss terms. `teacher_raw` is the start model's output for the last crops of the batch."""
        raw = _run_network(self.network, pixels, self.dtype)
        terms = compute_loss_terms(raw, labels, self.loss)
        if teacher_raw is not None:
            replay_raw = raw[len(raw) - len(teacher_raw) :]
            terms["distillation"] = self.distillation_weight * compute_distillation_loss(replay_raw, teacher_raw)
        return terms


class Trainer:
    """Optimizes a network on one device. With `world_size` > 1, all ranks must call the same methods in order."""

    def __init__(self, network: East, recipe: Recipe, device: torch.device, rank: int = 0, world_size: int = 1) -> None:
        self.recipe, self.device, self.rank, self.world_size = recipe, device, rank, world_size
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_network: East = copy.deepcopy(self.network).eval()
        uses_start = recipe.retention.start_weight or recipe.replay_count
        self.start_network = copy.deepcopy(self.ema_network).requires_grad_(False) if uses_start else None
        batch_indices = get_rank_batch_indices(recipe.batch_size, rank, world_size)
        self._labeled_count = sum(index < recipe.batch_size - recipe.replay_count for index in batch_indices)
        # Batch norm is not synchronized between ranks: torch's SyncBatchNorm waits for the device in every layer.
        for module in self.network.modules():
            module.training = not (recipe.freeze_batch_norm and isinstance(module, nn.BatchNorm2d))

        self._parameters = list(self.network.parameters())
        self._ema_tensor_pairs = _get_float_tensors(self.ema_network), _get_float_tensors(self.network)
        self._optimizer = torch.optim.AdamW(
            self._build_parameter_groups(), betas=(0.9, recipe.optimiser.beta2), fused=True
        )
        self._dtype = select_compute_dtype(device)
        self._scaler = torch.amp.GradScaler(device.type, INITIAL_LOSS_SCALE, enabled=self._dtype == torch.float16)
        # After the ranks are averaged by local batch size, this gives a mean over the replay crops of all ranks.
        distillation_scale = recipe.batch_size / len(batch_indices) / max(1, recipe.replay_count)
        distillation_weight = distillation_scale * recipe.retention.distillation_weight
        self._network_with_loss: nn.Module = NetworkWithLoss(
            self.network, recipe.loss, distillation_weight, self._dtype
        )
        if world_size > 1:
            # A static graph may leave parameters unused, as some timm backbones do.
            self._network_with_loss = DistributedDataParallel(
                self._network_with_loss, forward_sync_buffers=False, static_graph=True
            )
        if device.type == "cuda" and recipe.steps >= MIN_STEPS_TO_COMPILE:
            # A small network is bound by kernel launch overhead, which CUDA graphs remove on a single GPU.
            self._network_with_loss.compile(mode="reduce-overhead" if world_size == 1 else "default", dynamic=False)

    def train_step(self, step: int, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Run the forward pass, the backward pass, the optimizer and the EMA update on this rank's local batch.

        Args:
            step: The zero-based step, which determines the learning rate and the random seed.
            pixels: (N, size, size, 3) uint8 RGB on the device.
            labels: (N, C, size / 4, size / 4) float32 label maps on the device.

        Returns:
            Scalars on the device: `loss`, `loss/TERM` for each term, and `gradient_norm`.
        """
        recipe = self.recipe
        torch.manual_seed(hash((recipe.seed, step, self.rank)))  # stochastic depth then needs no saved state
        for group in self._optimizer.param_groups:
            group["lr"] = group["factor"] * recipe.optimiser.get_learning_rate(step, recipe.steps)

        self._optimizer.zero_grad()
        teacher_raw = None
        if self.start_network and recipe.replay_count:
            teacher_raw = _run_network(self.start_network, pixels[self._labeled_count :], self._dtype)
        terms = self._network_with_loss(pixels, labels, teacher_raw)
        loss = torch.stack(list(terms.values())).sum()
        # DDP averages the ranks' gradients, so weight each by its local batch size.
        self._scaler.scale(loss * (len(pixels) * self.world_size / recipe.batch_size)).backward()
        self._scaler.unscale_(self._optimizer)
        norm = nn.utils.clip_grad_norm_(self._parameters, recipe.optimiser.clip_norm or math.inf)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        if self._scaler.is_enabled():
            norm = norm.nan_to_num(0, 0)  # an overflow is not a divergence: the scaler has skipped this update

        horizon = min(recipe.average_steps, 1 + step / 10)
        get_ema_multi_avg_fn(decay=1 - 1 / horizon)(*self._ema_tensor_pairs, step)
        # Clone, because a CUDA graph writes the next step's terms to the same memory.
        metrics = {f"loss/{name}": term.detach().clone() for name, term in terms.items()}
        return {"loss": loss.detach(), **metrics, "gradient_norm": norm}

    def broadcast_ema_buffers(self) -> None:
        """Copy the EMA batch norm statistics of rank 0, which are the ones that are saved, to all ranks."""
        if self.world_size > 1:
            for buffer in self.ema_network.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def build_output_network(self) -> East:
        """Return a copy of the EMA network, interpolated with the start model by `retention.start_weight`."""
        network = copy.deepcopy(self.ema_network)
        if self.start_network:
            for tensor, start in zip(_get_float_tensors(network), _get_float_tensors(self.start_network), strict=True):
                tensor.lerp_(start, self.recipe.retention.start_weight)
        return network

    def state_dict(self) -> dict[str, Any]:
        """Return the state dicts of the network, the EMA network, the optimizer and, if used, the start model."""
        return {name: component.state_dict() for name, component in self._get_components().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the components that are in `state`. The checkpoint of step 0 has no optimizer."""
        for name, component in self._get_components().items():
            if name in state:
                component.load_state_dict(state[name])

    def _get_components(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        """The keys are part of the checkpoint format."""
        start = {"start": self.start_network} if self.start_network else {}
        return {"network": self.network, "average": self.ema_network, "optimiser": self._optimizer, **start}

    def _build_parameter_groups(self) -> list[dict[str, Any]]:
        """Group parameters by learning rate factor and weight decay. Biases and norm scales have no weight decay."""
        config = self.recipe.optimiser
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            factor = config.backbone_factor if name.startswith("backbone.") else 1.0
            groups.setdefault((factor, config.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
        return [{"params": group, "factor": factor, "weight_decay": decay} for (factor, decay), group in groups.items()]


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype of the forward pass. Before Ampere, as on a T4, cuDNN and the compiler have no bfloat16."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def _run_network(network: nn.Module, pixels: Tensor, dtype: torch.dtype) -> Tensor:
    with torch.autocast(pixels.device.type, dtype, enabled=dtype != torch.float32):
        return network(pixels.permute(0, 3, 1, 2).float())  # already channels-last


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    """Return the parameters and the batch norm statistics."""
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
