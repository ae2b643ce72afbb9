"""The examples of the guide to frameworks, for this host."""

import json
import pathlib
import re
import shlex
import urllib.request

GUIDE = pathlib.Path(__file__).resolve().parents[3] / "docs/guides/frameworks.md"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The fastest way to move memory is"
TOKENS = 8


def download_model():
    import huggingface_hub

    files = ["*.json", "*.txt", "model.safetensors"]
    return pathlib.Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=files))


def blocks(language, location=""):
    text = re.sub(r"node2|0\.0\.0\.0", "127.0.0.1", GUIDE.read_text()).replace("node1/smol", location)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(location):
    """The arguments of each `vllm serve`."""
    return [shlex.split(block.replace("\\\n", ""))[3:] for block in blocks("console", location)]


def complete():
    """The tokens with which the server on vLLM's default port continues the prompt."""
    body = json.dumps({"prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0, "return_token_ids": True}).encode()
    request = urllib.request.Request("http://127.0.0.1:8000/v1/completions", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
        return json.load(answer)["choices"][0]["token_ids"]
