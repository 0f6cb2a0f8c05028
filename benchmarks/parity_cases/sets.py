"""The sets of operators that the calibration reports on.

The held-out set is for reporting only. An operator that a rule is tuned on must move to a tuning set, and a new one
take its place.
"""

from __future__ import annotations

from torch.nn import functional

from . import attention, training
from .attention import Attention
from .layers import LAYERS
from .operators import BASIC, Operator
from .products import Product

_HEADS = ((4, 32, 32), (2, 96, 64), (2, 256, 16))
_ROWS = ((8, 64), (64, 256), (12, 2048))

# A quantised product takes a hundred times as long to judge as any other result, so it is run in one size.
KERNELS = {
    "causal attention": Attention(attention.causal).operator(_HEADS),
    "padded attention against SDPA": Attention(attention.left_padded).operator(_HEADS[:2], baseline="SDPA"),
    "grouped queries, scaled gradient": Attention(attention.causal, group=2, scaled_input=0).operator(_HEADS[:1]),
    "unmasked attention": Attention(attention.everything).operator(_HEADS[:1]),
    "chunked cross-entropy": Operator(
        training.torch_cross_entropy,
        training.chunked_cross_entropy,
        lambda rows, width: [(rows,)],
        sizes=((8, 200), (64, 256), (12, 2048)),
        outputs=("loss", "gradient"),
        bugs=("no rescaling", "last chunk dropped"),
    ),
    "rotary by halves": training.rotary(lambda size: (slice(size // 2), slice(size // 2, size)), 1e4, 0)(sizes=_HEADS),
    "RMS norm's backward": training.norm(functional.rms_norm, centred=False, sizes=_ROWS),
    "int8 by row": Product("int8", "row").operator(_ROWS[:1]),
    "compiled gated norm": training.compiled(training.torch_gated_norm, training.gated_norm, _ROWS),
}

_OTHER_HEADS = ((6, 50, 40), (3, 130, 128))
_OTHER_ROWS = ((5, 128), (40, 384), (16, 1536))

# These were held out until the `quantized` policy was tuned on their misses. The default policy was not.
FIRST_HELD_OUT = {
    "causal attention with ALiBi": Attention(attention.causal, tile=32, alibi=True).operator(_OTHER_HEADS),
    "windows in packed documents": Attention(attention.window_in_documents, tile=8).operator(_OTHER_HEADS),
    "grouped queries against SDPA": Attention(attention.causal, group=3, tile=24, positions_first=True).operator(
        _OTHER_HEADS, baseline="SDPA"
    ),
    "chunked linear cross-entropy": Operator(
        training.torch_linear_cross_entropy,
        training.linear_cross_entropy,
        lambda rows, width: [(500, width), (rows,)],
        sizes=((10, 32), (70, 96)),
        outputs=("loss", "input's gradient", "weight's gradient"),
        bugs=("no rescaling", "last chunk dropped", "ignored rows counted"),
    ),
    "partial interleaved rotary": training.rotary(
        lambda size: (slice(0, size // 2, 2), slice(1, size // 2, 2)), 5e5, 1000
    )(sizes=_OTHER_HEADS),
    "layer norm's backward": training.norm(functional.layer_norm, centred=True, sizes=_OTHER_ROWS),
    "int4 by group": Product("int4", 32, zero_points=True, weight_only=True).operator(_OTHER_ROWS[:1]),
    "float8 by tensor": Product("float8_e4m3fn", "tensor").operator(_OTHER_ROWS[:1]),
    "compiled capped softmax": training.compiled(training.torch_capped_softmax, training.capped_softmax, _OTHER_ROWS),
}

HELD_OUT = {
    "causal attention with ALiBi, scaled gradient": Attention(
        attention.causal, tile=48, alibi=True, scaled_input=0
    ).operator(((3, 72, 80),)),
    "attention in chunks with sinks": Attention(attention.causal_in_chunks, tile=12).operator(((4, 60, 48),)),
    "grouped queries after padding": Attention(attention.left_padded, group=4, tile=20).operator(
        ((8, 45, 64),), baseline="SDPA"
    ),
    "chunked cross-entropy with z-loss": Operator(
        training.torch_cross_entropy_with_z_loss,
        training.cross_entropy_with_z_loss,
        lambda rows, width: [(rows,)],
        sizes=((20, 300), (80, 700)),
        outputs=("loss", "gradient"),
        bugs=("no rescaling", "last chunk dropped"),
    ),
    "rotary on a head's last half": training.rotary(
        lambda size: (slice(size // 2, 3 * size // 4), slice(3 * size // 4, size)), 1e6, 300
    )(sizes=((4, 70, 96),)),
    "offset RMS norm's backward": training.offset_norm(((24, 160), (48, 768))),
    "int8 with zero points by group": Product("int8", 48, zero_points=True, weight_only=True).operator(((12, 96),)),
    "float8 by row": Product("float8_e4m3fn", "row").operator(((7, 80),)),
    "compiled normalised GELU": training.compiled(training.torch_unit_gelu, training.unit_gelu, ((24, 160), (48, 768))),
}

SETS = {"held-out": HELD_OUT, "first-held-out": FIRST_HELD_OUT, "kernels": KERNELS, "layers": LAYERS, "basic": BASIC}
