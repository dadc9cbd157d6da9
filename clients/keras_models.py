"""Trains Keras models from fixed weights, and saves their losses, weights and predictions.

    python keras_models.py RESULTS.npz

The data are continuous and max pooling follows a strictly increasing function, so there are no ties.
"""

import os
import sys

os.environ["KERAS_BACKEND"] = "theano"

import keras
import numpy as np
import theano
from keras import layers as L

keras.backend.set_floatx("float64")
theano.config.floatX = "float64"
EXAMPLES, CLASSES = 22, 3


def mlp():
    return (10,), "adam", [L.Dense(16, activation="relu"), L.Dense(8, kernel_regularizer="l2"), L.PReLU()]


def convnet():
    stack = [
        L.Conv2D(4, 3, padding="same", use_bias=False),
        L.BatchNormalization(),
        L.Activation("tanh"),
        L.MaxPooling2D(),
        L.Conv2D(5, 2, strides=2, activation="elu"),
        L.BatchNormalization(),
        L.AveragePooling2D(),
        L.Flatten(),
    ]
    return (8, 8, 2), keras.optimizers.SGD(0.05, momentum=0.9, nesterov=True), stack


def lstm():
    return (6, 4), "rmsprop", [L.LSTM(7, return_sequences=True), L.LSTM(5, go_backwards=True)]


def masked_gru():
    stack = [L.Masking(), L.Bidirectional(L.GRU(4, return_sequences=True)), L.SimpleRNN(3)]
    return (5, 3), keras.optimizers.Adadelta(clipnorm=1.0), stack


def decoder():
    stack = [
        L.Conv2DTranspose(3, 3, strides=2, padding="same", activation="softplus"),
        L.UpSampling2D(interpolation="bilinear"),
        L.SeparableConv2D(2, 3, dilation_rate=2),
        L.Cropping2D(1),
        L.GlobalAveragePooling2D(),
    ]
    return (2, 2, 2), "nadam", stack


def build(describe):
    shape, optimizer, stack = describe()
    model = keras.Sequential([L.InputLayer(shape), *stack, L.Dense(CLASSES, activation="softmax")])
    model.compile(optimizer, "categorical_crossentropy", metrics=["accuracy"])
    return model, shape


def trained(describe):
    rng = np.random.RandomState(0)
    model, shape = build(describe)
    for weight in model.trainable_weights:
        keras.backend.set_value(weight, rng.uniform(-0.5, 0.5, keras.backend.int_shape(weight)))
    x, y = rng.randn(EXAMPLES, *shape), np.eye(CLASSES)[rng.randint(CLASSES, size=EXAMPLES)]
    if describe is masked_gru:
        x[::2, -2:] = 0
    history = model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0).history
    assert history["loss"][-1] < history["loss"][0], history
    found = {"loss": history["loss"], "evaluation": model.evaluate(x, y, verbose=0), "p": model.predict(x)}
    return {**found, **dict(enumerate(model.get_weights()))}


def with_dropout():
    return (6, 4), keras.optimizers.Adam(0.03), [L.Dropout(0.05), L.LSTM(12), L.Dropout(0.2)]


def check_that_dropout_learns():
    np.random.seed(0)
    model, shape = build(with_dropout)
    x = np.random.randn(192, *shape)
    y = np.eye(CLASSES)[x[:, -2:, :CLASSES].sum(1).argmax(1)]
    model.fit(x, y, batch_size=64, epochs=15, verbose=0)
    _, accuracy = model.evaluate(x, y, verbose=0)
    assert accuracy > 0.85, accuracy


results = {}
for describe in (mlp, convnet, lstm, masked_gru, decoder):
    results.update({f"{describe.__name__}/{key}": value for key, value in trained(describe).items()})
check_that_dropout_learns()
np.savez(sys.argv[1], **results)
