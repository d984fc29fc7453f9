"""Speaks a text with a loop of your own over the model's stages.

python examples/own_speech.py tiny "Hello there." hello.wav
"""

import sys
import wave

import numpy as np

import sonant

if len(sys.argv) != 4:
    sys.exit(__doc__)
model, text, output = sys.argv[1:]
engine = sonant.load(model, warm_up=False)
backbone, audio = engine.backbone(), []

for prompt in backbone.prompts(text, seed=0):
    hidden, decoder = backbone.prefill(prompt), backbone.decoder(prompt)
    # To steer the voice, change the hidden state, the frame or the row on its way.
    while not (frame := backbone.frame(hidden)).end:
        audio.append(decoder.decode(frame.values))
        hidden = backbone.step(backbone.feedback(frame.values))
    audio += [decoder.finish(), np.zeros(round(prompt.pause_s * engine.sample_rate))]

with wave.open(output, "wb") as file:
    file.setparams((1, 2, engine.sample_rate, 0, "NONE", ""))
    file.writeframes((np.concatenate(audio).clip(-1, 1) * 32767).round().astype("<i2").tobytes())
