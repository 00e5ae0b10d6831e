"""Hidden layers run in bfloat16 where the hardware has it. Boxes, logits and losses never do."""

import torch


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype, cached: bool = True) -> torch.autocast:
    """The cache of cast weights is shared by all threads, so those that train at once must do without."""
    return torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, cache_enabled=cached)
