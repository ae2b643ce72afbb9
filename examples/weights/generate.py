"""Loads a served GPT-2 into transformers, and continues a text. The model's files need not be on this host.

longarm serve gpt2=distilgpt2/ &
python generate.py 127.0.0.1/gpt2 "The fastest way to move memory is"
"""

import json
import sys

import tokenizers
import torch
import transformers

import longarm


def generate(location: str, prompt: str) -> str:
    with longarm.open(f"{location}/config.json") as file:
        config = transformers.GPT2Config(**json.loads(file.read()))
    with longarm.open(f"{location}/tokenizer.json") as file:
        tokenizer = tokenizers.Tokenizer.from_str(file.read().decode())

    model = transformers.GPT2LMHeadModel(config).eval()
    with longarm.weights.open(location) as weights:
        weights.load_into(model.state_dict())  # The file has no lm_head.weight, which is tied to the embedding.

    tokens = torch.tensor([tokenizer.encode(prompt).ids])
    output = model.generate(tokens, max_new_tokens=12, do_sample=False, pad_token_id=config.eos_token_id)
    return tokenizer.decode(output[0].tolist())


if __name__ == "__main__":
    print(generate(*sys.argv[1:]))
