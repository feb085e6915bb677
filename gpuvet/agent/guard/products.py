"""The operations that can be repeated with their work moved to other units: matrix products and attention."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from gpuvet.agent.guard.calls import Call, is_plain, tensors_of
from gpuvet.agent.guard.shifting import Shift, distinct, filled_like, rolled

# Past the widest tile, so that another SM computes each element, and in whole vectors of 16 bytes.
_PAST_A_TILE = 272
_NONZERO_A_ROW = 32
_WORST_ELEMENTS = 32
_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("addmm", "addmm_"), ("mat1", "mat2")),
    **dict.fromkeys(("baddbmm", "baddbmm_"), ("batch1", "batch2")),
}
_ATTENTIONS = {
    f"_scaled_dot_product_{kind}{direction}"
    for kind in ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
    for direction in ("", "_backward")
}
PRODUCTS = frozenset(_FACTORS.keys() | _ATTENTIONS)
Place = tuple[int, ...]


class Unshiftable(Exception):
    """Why this form of a product cannot be checked."""


class Product(ABC):
    call: Call
    operations: float

    @abstractmethod
    def shifted(self, call: Call) -> Call: ...

    @abstractmethod
    def outputs(self, result: Any) -> list[tuple[Tensor, Shift]]:
        """Those that are checked, each with the way in which it moves."""

    @abstractmethod
    def exact(self, generator: torch.Generator) -> Call:
        """The same work on operands whose sums are never rounded, so that their order cannot matter."""

    @abstractmethod
    def beyond_rounding(self, own: Tensor, other: Tensor) -> Place | None:
        """Where two results are further apart than any order of summing could put them."""


def product_of(call: Call) -> Product:
    if not all(map(is_plain, call.inputs)):
        raise Unshiftable("sparse, complex or traced operands")
    return MatrixProduct(call) if call.name in _FACTORS else Attention(call)


def place_of(index: int, shape: torch.Size) -> Place:
    return tuple(int(part) for part in torch.unravel_index(torch.tensor(index), shape))


def _gaps(own: Tensor, other: Tensor) -> Tensor:
    """Like infinities and NaNs are no gap, and unlike ones are the widest."""
    own, other = (values if values.dtype == torch.float64 else values.float() for values in (own, other))
    is_alike = (own == other) | (own.isnan() & other.isnan())
    return (own - other).abs_().nan_to_num_(math.inf, math.inf).masked_fill_(is_alike, 0)


class MatrixProduct(Product):
    def __init__(self, call: Call) -> None:
        self.call, self._names = call, _FACTORS[call.name]
        a, b = (call.arguments[name] for name in self._names)
        rows, columns = a.size(-2), b.size(-1)
        self.operations = 2 * a.numel() * columns
        if not self.operations or rows == columns == 1:
            raise Unshiftable("products with one element or none")
        self._scales = {
            name: tensors_of(call.arguments[name]) for name in ("scale_a", "scale_b") if name in call.arguments
        }
        per_line = {"scale_a": (rows, 1), "scale_b": (1, columns)}
        for name, scales in self._scales.items():
            if scales[1:] or (scales[0].numel() > 1 and scales[0].shape != per_line[name]):
                raise Unshiftable("products that are scaled by blocks")
        # The smaller factor is the quicker to copy, and moves every element just as well.
        by_rows = columns == 1 or 1 < rows <= columns
        lines = rows if by_rows else columns
        self._shift = Shift(
            -2 if by_rows else -1, _PAST_A_TILE if lines > 2 * _PAST_A_TILE else (lines // 2 | 1) % lines
        )
        self._addend = next(
            (name for name in ("self", "bias") if name not in self._names and name in call.arguments), ""
        )

    def shifted(self, call: Call) -> Call:
        side = int(self._shift.dim == -1)
        names = (self._names[side], ("scale_a", "scale_b")[side], self._addend)
        return call.but({name: self._moved(call.arguments[name]) for name in names if name in call.arguments})

    def _moved(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._moved, value))
        return rolled(value, self._shift) if value is not None and value.ndim >= -self._shift.dim else value

    def outputs(self, result: Any) -> list[tuple[Tensor, Shift]]:
        return [(result, self._shift)]

    def exact(self, generator: torch.Generator) -> Call:
        arguments = self.call.arguments
        a, b = (arguments[name] for name in self._names)

        def signs(like: Tensor, one_in: int) -> Tensor:
            shape = distinct(like).shape
            drawn = torch.randint(2 * one_in, shape, generator=generator, device=like.device, dtype=torch.int16)
            return filled_like(like, (drawn == 0).half() - (drawn == 1).half())

        # So few terms keep every partial sum exact, even where it is held in BF16.
        factors = signs(a, min(max(a.size(-1) // _NONZERO_A_ROW, 1), 2**13)), signs(b, 1)
        changes: dict[str, Any] = dict(zip(self._names, factors, strict=True))
        for name, scales in self._scales.items():
            ones = filled_like(scales[0], 1)
            changes[name] = [ones] if isinstance(arguments[name], list) else ones
        if (addend := arguments.get(self._addend)) is not None:
            changes[self._addend] = filled_like(addend, 0)
        return self.call.but(changes | ({"alpha": 1} if "alpha" in arguments else {}))

    def beyond_rounding(self, own: Tensor, other: Tensor) -> Place | None:
        gaps = _gaps(own, other).flatten()
        widest, indices = gaps.topk(min(_WORST_ELEMENTS, len(gaps)))
        for gap, index in zip(widest.tolist(), indices.tolist(), strict=True):
            if gap and gap > self._bound(place := place_of(index, own.shape), own):
                return place
        return None

    def _bound(self, place: Place, result: Tensor) -> float:
        """A job's data can be anything, so this holds for the worst order of the worst terms. It is taken in FP64."""
        if not result.is_floating_point():
            return 0
        arguments, (*batch, row, column) = self.call.arguments, place
        a, b = (arguments[name] for name in self._names)
        terms = float((a[(*batch, row)].double() * b[(*batch, slice(None), column)].double()).abs().sum())
        terms *= abs(arguments.get("alpha", 1))
        for scales in self._scales.values():
            terms *= abs(float(scales[0].expand(result.shape)[place]))
        if (addend := arguments.get(self._addend)) is not None and (beta := arguments.get("beta", 1)):
            terms += abs(beta * float(addend.expand(result.shape)[place]))
        stored = torch.finfo(result.dtype)
        if not terms < stored.max or arguments.get("scale_result") is not None:
            return math.inf  # A partial sum may have overflowed.
        for_each_term = {1: 2**-17, 8: 2**-51}.get(a.element_size(), 2**-22)
        # By default cuBLAS may round partial sums to the result's type.
        return float(terms * ((a.size(-1) + 16) * for_each_term + 2 * stored.eps) + stored.tiny)


class Attention(Product):
    def __init__(self, call: Call) -> None:
        self.call, self._is_backward = call, call.name.endswith("backward")
        query, key = call.arguments["query"], call.arguments["key"]
        if call.arguments.get("dropout_p"):
            raise Unshiftable("attention with dropout")  # A repeat would draw on the job's generator.
        if query.ndim != 4 or query.element_size() == 1 or not (query.numel() and key.numel()):
            raise Unshiftable("attention on packed or quantised operands")
        self._dim = 1 if key.size(1) > 1 else 0
        self._groups = key.size(self._dim)
        if self._groups == 1:
            raise Unshiftable("attention with one head")
        halved = 0.5 if call.arguments.get("is_causal") else 1
        self.operations = (10 if self._is_backward else 4) * query.numel() * key.size(2) * halved

    def _shift(self, tensor: Tensor) -> Shift:
        """Query heads move with the key head that they share."""
        return Shift(self._dim - tensor.ndim, tensor.size(self._dim) // self._groups)

    def shifted(self, call: Call) -> Call:
        moved = {}
        for name, value in call.arguments.items():
            if isinstance(value, Tensor) and value.ndim >= 3 and value.numel():
                whole = value if value.ndim == 4 or name == "logsumexp" else value.unsqueeze(0)
                moved[name] = rolled(whole, self._shift(whole)).view(value.shape)
        return call.but(moved)

    def outputs(self, result: Any) -> list[tuple[Tensor, Shift]]:
        """The rest is padded or left unwritten, and what is wrong in it shows in the gradients' inputs alone."""
        checked = result[: 3 if self._is_backward else 1]
        return [(tensor, self._shift(tensor)) for tensor in checked if tensor is not None and tensor.numel()]

    def exact(self, generator: torch.Generator) -> Call:
        """With no values, and no gradient, every sum is zero."""
        names = ("value", "out", "grad_out", "grad_out_")
        return self.call.but({name: filled_like(old, 0) for name, old in self.call.arguments.items() if name in names})

    def beyond_rounding(self, own: Tensor, other: Tensor) -> Place | None:
        """Its sums are made in FP32, so another order moves a result by far less than this share of the largest."""
        largest = torch.minimum(own.abs(), other.abs()).nan_to_num_(0, 0).amax((-2, -1), keepdim=True).float()
        limit = largest * max(4 * torch.finfo(own.dtype).eps, 2**-10) + torch.finfo(own.dtype).tiny
        excess, index = (_gaps(own, other) - limit).flatten().max(0)
        return place_of(int(index), own.shape) if excess > 0 else None
