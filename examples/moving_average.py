"""An op with a moving average as auxiliary state and no backward, like `t` in CurricularFace.

`t` follows the mean cosine to the true class, and weights the hard negatives more as training goes on.
`assign` keeps the update with the expression, so the training step need not know about it.
"""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.gradient import disconnected_grad

MOMENTUM = 0.9


class MovingAverage(graphc.CustomOp):
    def forward(self, ctx, average, values):
        return MOMENTUM * average + (1 - MOMENTUM) * values.mean()


def curricular_logits(cosines, labels, state):
    target = cosines[T.arange(labels.size), labels]
    t = graphc.assign(state, disconnected_grad(MovingAverage()(state, target)))
    return 8 * T.switch(cosines > target[:, None], cosines * (t + cosines), cosines), target


rng = np.random.default_rng(0)
t, w = graphc.shared(0.0, "t"), graphc.shared(rng.normal(size=(4, 4)), "w")
x, labels = T.matrix("unit vectors"), T.lvector("labels")
logits, target = curricular_logits(x @ (w / T.sqrt((w * w).sum(axis=0))), labels, t)
loss = T.nnet.categorical_crossentropy(T.nnet.softmax(logits), labels).mean()

train = graphc.function([x, labels], target.mean(), updates={w: w - 0.5 * graphc.grad(loss, w)})
evaluate = graphc.function([x, labels], loss, no_default_updates=True)

batch, expected = (np.eye(4), np.arange(4)), 0.0
for step in range(60):
    expected = MOMENTUM * expected + (1 - MOMENTUM) * train(*batch)
    if step % 20 == 0:
        print(f"step {step:2}  loss {evaluate(*batch):.4f}  t {t.get_value():.3f}")

# It moved once for each training step, and never in evaluation.
assert np.isclose(t.get_value(), expected)
assert evaluate(*batch) < 0.1
