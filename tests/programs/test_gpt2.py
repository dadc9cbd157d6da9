"""The GPT-2 of the examples, with small random weights, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import graphc
from examples import gpt2

LAYERS, HEADS, WIDTH, WORDS, CONTEXT = 2, 2, 32, 50, 1024
CONFIG = {"n_layer": LAYERS, "n_head": HEADS}
TOKENS = np.random.default_rng(1).integers(WORDS, size=12)


@pytest.fixture(scope="module")
def arrays():
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    parts = {"ln_1": (WIDTH,), "attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    parts |= {"ln_2": (WIDTH,), "mlp.c_fc": (WIDTH, 4 * WIDTH), "mlp.c_proj": (4 * WIDTH, WIDTH)}
    named = {f"h.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in parts.items()}
    for name, shape in (named | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(len(shape) == 1 and name.endswith("weight"), 0.3, shape).astype("float32")
        for name, shape in shapes.items()
    }


def numpy_logits(arrays, tokens):
    def linear(x, name):
        return x @ arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    x = arrays["wte.weight"][tokens].astype("float64") + arrays["wpe.weight"][: len(tokens)]
    future = np.triu(np.full((len(tokens),) * 2, -np.inf), 1)
    for h in (f"h.{layer}" for layer in range(LAYERS)):
        parts = np.hsplit(linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 3 * HEADS)
        heads = [parts[head::HEADS] for head in range(HEADS)]
        mixed = [softmax(q @ k.T / np.sqrt(WIDTH / HEADS) + future, axis=1) @ v for q, k, v in heads]
        x = x + linear(np.hstack(mixed), f"{h}.attn.c_proj")
        y = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + linear(y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ arrays["wte.weight"].T


def numpy_loss(arrays):
    return -log_softmax(numpy_logits(arrays, TOKENS[:-1]), axis=1)[range(len(TOKENS) - 1), TOKENS[1:]].mean()


def test_logits(arrays):
    tokens = graphc.tensor.lvector()
    logits = gpt2.GPT2(CONFIG, arrays).logits(tokens).eval({tokens: TOKENS})
    assert_allclose(logits, numpy_logits(arrays, TOKENS), atol=1e-4)


def test_the_cache_gives_what_reading_from_the_start_gives(arrays):
    read, expected = gpt2.reader(gpt2.GPT2(CONFIG, arrays)), numpy_logits(arrays, TOKENS)
    for start, end in (0, 5), (5, 6), (6, 7), (7, 12):
        assert_allclose(read(TOKENS[start:end], start), expected[end - 1], atol=1e-4)

    text = list(TOKENS[7:])
    for _ in range(10):
        text.append(numpy_logits(arrays, text)[-1].argmax())
    assert gpt2.write(read, TOKENS[7:], 10) == text


def test_training_through_the_quantiser(arrays):
    steps = {name: abs(w).max(0) / 7 for name, w in arrays.items() if name.startswith("h.") and w.ndim == 2}
    rounded = arrays | {name: np.round(arrays[name] / step) * step for name, step in steps.items()}
    model = gpt2.GPT2(CONFIG, arrays, gpt2.quantised)
    train = gpt2.trainer(model, rate=0.01)
    assert_allclose(first := train(TOKENS), numpy_loss(rounded), rtol=1e-5)

    # Adam's first step is the rate times the sign of the slope, which is that at the rounded weights.
    name = "h.0.mlp.c_fc.weight"
    moved = model.weights[name].get_value() - arrays[name]
    for place in np.ndindex(3, 3):
        nudged = rounded[name].astype("float64")
        nudged[place] += 1e-6
        rise = numpy_loss(rounded | {name: nudged}) - numpy_loss(rounded)
        assert_allclose(moved[place], -0.01 * np.sign(rise), rtol=1e-2)

    assert min(train(TOKENS) for _ in range(20)) < first / 10
