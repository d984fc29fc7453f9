"""Answers a question in text, with a greedy loop of your own over the step API.

python examples/own_loop.py lfm2-audio "Why is the sky blue?"
"""

import sys

import sonant

MOST_TOKENS = 100

if len(sys.argv) != 3:
    sys.exit(__doc__)
model, question = sys.argv[1:]
backbone = sonant.load(model).backbone()
start, turn, end = (
    backbone.control_tokens[name] for name in ("<|startoftext|>", "<|im_start|>", "<|im_end|>")
)
prompt = [start, turn, *backbone.encode(f"user\n{question}"), end, *backbone.encode("\n")]
prompt += [turn, *backbone.encode("assistant\n")]

# To feed embeddings of your own, such as a soft prompt, change some of these rows.
rows = backbone.embed(prompt)
hidden = backbone.prefill(prompt, rows)
answer: list[int] = []
while len(answer) < MOST_TOKENS and (token := int(backbone.logits(hidden).argmax())) != end:
    answer.append(token)
    hidden = backbone.step(backbone.embed([token])[0])
print(backbone.decode(answer))
