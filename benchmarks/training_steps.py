"""Training steps whose memory is mostly activations. Each applies `wrap` to its layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from dump_models import Attention, Program, Tree, conv, cross_entropy, lstm, norm, spec, training
from jax import Array, lax

Layer = Callable[..., Array]
Wrap = Callable[[Layer], Layer]  # such as jax.checkpoint


def gpt(
    wrap: Wrap,
    layers: int = 12,
    width: int = 1024,
    batch: int = 16,
    length: int = 1024,
    attention: Attention = None,
    dropout: bool = False,
    scan: bool = False,
    dtype: Any = jnp.bfloat16,
) -> Program:
    heads, stack = max(width // 128, 4), (layers,) if scan else ()
    shapes = {
        "qkv": (width, 3 * width),
        "out": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    layer = {name: spec(*stack, *shape, dtype=dtype) for name, shape in shapes.items()}
    params = {
        "embed": spec(8 * width if width < 1024 else 8192, width, dtype=dtype),
        "layers": layer if scan else [layer] * layers,
    }

    def drop(x: Array, key: Array) -> Array:
        return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0) if dropout else x

    def block(x: Array, w: Tree, key: Array) -> Array:
        q, k, v = jnp.split((norm(x) @ w["qkv"]).reshape(batch, length, heads, -1), 3, -1)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=attention)
        x += drop(mixed.reshape(x.shape) @ w["out"], key)
        return x + drop(jax.nn.gelu(norm(x) @ w["up"]), jax.random.fold_in(key, 1)) @ w["down"]

    def loss(params: Tree, tokens: Array) -> Array:
        x, key = params["embed"][tokens], jax.random.key(tokens[0, 0])
        if scan:
            x, _ = lax.scan(lambda x, w: (wrap(block)(x, w, key), None), x, params["layers"])
        else:
            for n, w in enumerate(params["layers"]):
                x = wrap(block)(x, w, jax.random.fold_in(key, n))
        return cross_entropy(norm(x) @ params["embed"].T, jnp.roll(tokens, -1, 1))

    return training(loss, params, spec(batch, length, dtype=jnp.int32))


def resnet(
    wrap: Wrap,
    widths: Sequence[int] = (64,) * 3 + (128,) * 4 + (256,) * 6 + (512,) * 3,
    batch: int = 256,
    size: int = 112,
) -> Program:
    blocks = [
        {
            "a": spec(3, 3, i, o),
            "b": spec(3, 3, o, o),
            **({"skip": spec(1, 1, i, o)} if i != o else {}),
        }
        for i, o in pairwise((widths[0], *widths))
    ]
    params = {"stem": spec(7, 7, 3, widths[0]), "blocks": blocks, "head": spec(widths[-1], 1000)}

    def stem(images: Array, w: Array) -> Array:
        return jax.nn.relu(norm(conv(images, w, 2), (0, 1, 2)))

    def block(x: Array, w: Tree) -> Array:
        stride = 2 if "skip" in w else 1
        y = jax.nn.relu(norm(conv(x, w["a"], stride), (0, 1, 2)))
        y = norm(conv(y, w["b"]), (0, 1, 2))
        return jax.nn.relu(y + (conv(x, w["skip"], stride) if "skip" in w else x))

    def loss(params: Tree, images: Array, labels: Array) -> Array:
        x = wrap(stem)(images, params["stem"])
        for w in params["blocks"]:
            x = wrap(block)(x, w)
        return cross_entropy(x.mean((1, 2)) @ params["head"], labels)

    return training(loss, params, spec(batch, size, size, 3), spec(batch, dtype=jnp.int32))


def unet(
    wrap: Wrap, widths: Sequence[int] = (64, 128, 256, 512), batch: int = 32, size: int = 256
) -> Program:
    def pair(i: int, o: int) -> Tree:
        return spec(3, 3, i, o), spec(3, 3, o, o)

    params = {
        "down": [pair(i, o) for i, o in pairwise((3, *widths))],
        "up": [pair(i + o, o) for i, o in pairwise(widths[::-1])],
        "head": spec(1, 1, widths[0], 3),
    }

    def block(x: Array, w: Tree, stride: int = 1) -> Array:
        x = jax.nn.silu(norm(conv(x, w[0], stride), (1, 2)))
        return jax.nn.silu(norm(conv(x, w[1]), (1, 2)))

    def up(x: Array, skip: Array, w: Tree) -> Array:
        return block(jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1), w)

    def loss(params: Tree, images: Array) -> Array:
        x, skips = images, []
        for depth, w in enumerate(params["down"]):
            x = wrap(partial(block, stride=2 if depth else 1))(x, w)
            skips.append(x)
        for w, skip in zip(params["up"], skips[-2::-1], strict=True):
            x = wrap(up)(x, skip, w)
        return jnp.square(conv(x, params["head"]) - images).mean()

    return training(loss, params, spec(batch, size, size, 3))


def experts(
    wrap: Wrap, count: int = 8, width: int = 512, tokens: int = 65536, layers: int = 8
) -> Program:
    layer = {
        "router": spec(width, count),
        "up": spec(count, width, 2 * width),
        "down": spec(count, 2 * width, width),
    }

    def block(x: Array, w: Tree) -> Array:
        gates, chosen = lax.top_k(jax.nn.softmax(norm(x) @ w["router"]), 2)
        order = jnp.argsort(chosen.ravel())
        routed = x[order // 2].reshape(count, -1, width)
        y = (jax.nn.silu(routed @ w["up"]) @ w["down"]).reshape(-1, width)
        return x.at[order // 2].add(y * gates.ravel()[order, None])

    def loss(params: Tree, x: Array) -> Array:
        for w in params:
            x = wrap(block)(x, w)
        return jnp.square(x).mean()

    return training(loss, [layer] * layers, spec(tokens, width))


SMALL_GPT = {"layers": 8, "width": 128, "batch": 4, "length": 256, "dtype": jnp.float32}
PROGRAMS: dict[str, Callable[[Wrap], Program]] = {
    "gpt": gpt,
    "gpt_dropout": partial(gpt, dropout=True, layers=8),
    "gpt_flash": partial(gpt, attention="cudnn", layers=16, width=2048, batch=8, length=2048),
    "gpt_deep": partial(gpt, layers=48, batch=4),
    "gpt_deeper": partial(gpt, layers=120, batch=4),
    "gpt_huge": partial(gpt, layers=24, batch=32, length=2048),
    "gpt_flash_huge": partial(gpt, attention="cudnn", layers=32, width=2048, batch=48, length=2048),
    "gpt_scan": partial(gpt, scan=True),
    "resnet": resnet,
    "unet": unet,
    "experts": experts,
    # Small enough to run on a CPU.
    "gpt_small": partial(gpt, **SMALL_GPT),
    "gpt_dropout_small": partial(gpt, dropout=True, **SMALL_GPT),
    "gpt_scan_small": partial(gpt, scan=True, **SMALL_GPT),
    "resnet_small": partial(resnet, widths=(16,) * 3 + (32,) * 4 + (64,) * 3, batch=16, size=64),
    "unet_small": partial(unet, widths=(8, 16, 32, 64), batch=4, size=96),
    "experts_small": partial(experts, width=64, tokens=4096),
    "lstm": lambda _: lstm(),
}
