"""Times the GPT-2 of the examples against eager PyTorch, with distilgpt2's weights and a process for each.

    gpt2.py [TORCH_PYTHON]      the interpreter that has PyTorch, if this one does not

Prints the median time of reading a prompt, of each later token, and of a step of Adam through the quantiser,
the best of --rounds interleaved rounds. It fails if the logits, the text or the losses differ.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# For `examples`, which is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
RATE, PREFILLS, NEW_TOKENS, STEPS = 1e-4, 7, 32, 5


def with_graphc(config, arrays):
    from examples import gpt2

    model = gpt2.GPT2(config, arrays, gpt2.quantised)
    return gpt2.reader(gpt2.GPT2(config, arrays)), gpt2.trainer(model, RATE)


def with_torch(config, arrays):
    import torch
    import torch.nn.functional as F

    class Quantised(torch.autograd.Function):
        @staticmethod
        def forward(ctx, w):
            step = w.abs().amax(0) / 7
            return (w / step).round_().mul_(step)

        @staticmethod
        def backward(ctx, g):
            return g

    layers, heads, (context, width) = config["n_layer"], config["n_head"], arrays["wpe.weight"].shape
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    optimiser = torch.optim.Adam(weights.values(), RATE, fused=True)
    caches = torch.zeros(layers, 2, 1, heads, context, width // heads)

    def norm(x, name):
        return F.layer_norm(x, (width,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    def features(tokens, start=0, caches=None, prepare=lambda w: w):
        def linear(x, name):
            return torch.addmm(weights[f"{name}.bias"], x, prepare(weights[f"{name}.weight"]))

        end = start + len(tokens)
        x = F.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][start:end]
        for layer in range(layers):
            h = f"h.{layer}"
            qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").view(1, len(x), 3, heads, -1)
            q, k, v = qkv.permute(2, 0, 3, 1, 4)
            if caches is not None:
                keys, values = caches[layer]
                keys[:, :, start:end], values[:, :, start:end] = k, v
                k, v = keys[:, :, :end], values[:, :, :end]
            # After the prompt, tokens come one at a time, and so need no mask.
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=start == 0)
            x = x + linear(mixed.transpose(1, 2).reshape(x.shape), f"{h}.attn.c_proj")
            hidden = F.gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
            x = x + linear(hidden, f"{h}.mlp.c_proj")
        return x

    @torch.inference_mode()
    def read(tokens, start):
        x = features(torch.from_numpy(tokens), start, caches)
        return F.linear(norm(x[-1], "ln_f"), weights["wte.weight"]).numpy()

    def train(tokens):
        tokens = torch.from_numpy(tokens)
        x = features(tokens[:-1], prepare=Quantised.apply)
        loss = F.cross_entropy(F.linear(norm(x, "ln_f"), weights["wte.weight"]), tokens[1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return read, train


CONTENDERS = {"graphc": with_graphc, "torch": with_torch}


def measure(contender, folder):
    """Runs in the contender's process. The medians leave out each first call, which compiles."""
    with np.load(folder / "model.npz") as stored:
        arrays = dict(stored)
    tokens, times = arrays.pop("tokens"), {}
    read, train = CONTENDERS[contender](json.loads((folder / "config.json").read_text()), arrays)

    def timed(figure, call, *arguments):
        start = time.perf_counter()
        result = call(*arguments)
        times.setdefault(figure, []).append(time.perf_counter() - start)
        return result

    logits = [timed("prefill", read, tokens[:-1], 0) for _ in range(1 + PREFILLS)][-1:]
    for position in range(len(tokens) - 1, len(tokens) + NEW_TOKENS):
        logits.append(timed("token", read, logits[-1].argmax(keepdims=True), position))
    losses = [timed("training step", train, tokens) for _ in range(1 + STEPS)]
    np.savez(folder / f"{contender}.npz", logits=logits, losses=losses)
    print(json.dumps({figure: np.median(seconds[1:]) for figure, seconds in times.items()}))


def race(pythons, length, rounds, folder):
    from examples import gpt2

    config, arrays, tokenizer = gpt2.download()
    np.savez(folder / "model.npz", tokens=np.resize(tokenizer.encode(gpt2.LESSON).ids, length + 1), **arrays)
    (folder / "config.json").write_text(json.dumps(config))
    best = {}
    for contender in [*CONTENDERS] * rounds:
        command = [pythons[contender], __file__, "--measure", contender, folder]
        for figure, seconds in json.loads(subprocess.check_output(command)).items():
            row = best.setdefault(figure, {})
            row[contender] = min(seconds, row.get(contender, seconds))

    print(f"| {length} tokens | graphc | torch | ratio |\n|---|---|---|---|")
    for figure, row in best.items():
        cells = " | ".join(f"{seconds * 1e3:.1f} ms" for seconds in row.values())
        print(f"| {figure} | {cells} | {row['torch'] / row['graphc']:.2f} |")
    with np.load(folder / "graphc.npz") as ours, np.load(folder / "torch.npz") as theirs:
        print("\nLargest differences:", *(f"{k} {abs(ours[k] - theirs[k]).max():.1e}" for k in ours))
        np.testing.assert_array_equal(ours["logits"].argmax(1), theirs["logits"].argmax(1))
        np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-3)
        # After a step, a weight halfway between two levels may round either way.
        np.testing.assert_allclose(ours["losses"], theirs["losses"], rtol=2e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("torch_python", nargs="?", default=sys.executable)
    parser.add_argument("--tokens", type=int, default=128, help="in the prompt, and in a training step")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure[0], Path(args.measure[1]))
    else:
        with tempfile.TemporaryDirectory() as tmp:
            race({"graphc": sys.executable, "torch": args.torch_python}, args.tokens, args.rounds, Path(tmp))
