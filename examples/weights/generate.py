"""Loads a served language model into transformers, and continues a text. The model's files need not be on this host.

longarm serve gpt2=distilgpt2/ &
python generate.py 127.0.0.1/gpt2 "The fastest way to move memory is"
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

import longarm


def generate(location: str, prompt: str) -> str:
    tokenizer = longarm.transformers.from_pretrained(AutoTokenizer, location)
    model = longarm.transformers.from_pretrained(AutoModelForCausalLM, location)

    output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12, do_sample=False)
    return tokenizer.decode(output[0])


if __name__ == "__main__":
    print(generate(*sys.argv[1:]))
