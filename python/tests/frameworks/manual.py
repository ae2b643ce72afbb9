"""The examples of the guides to frameworks and to the KV cache, for this host."""

import json
import pathlib
import re
import shlex
import urllib.request

GUIDES = pathlib.Path(__file__).resolve().parents[3] / "docs/guides"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The fastest way to move memory is"
TOKENS = 8


def download_model():
    import huggingface_hub

    files = ["*.json", "*.txt", "model.safetensors"]
    return pathlib.Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=files))


def blocks(language, location="", guide="frameworks.md"):
    text = re.sub(r"node2|0\.0\.0\.0", "127.0.0.1", (GUIDES / guide).read_text()).replace("node1/smol", location)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(location):
    """The arguments of each `vllm serve`."""
    return [shlex.split(block.replace("\\\n", ""))[3:] for block in blocks("console", location)]


def cache_option(name):
    """What follows that option in the guide to the KV cache."""
    words = shlex.split("".join(blocks("console", guide="kv-cache.md")).replace("\\\n", ""))
    return words[words.index(name) + 1]


def cache_config(first_tier_bytes):
    config = json.loads(cache_option("--kv-transfer-config"))
    config["kv_connector_extra_config"]["cpu_bytes_to_use"] = first_tier_bytes
    return config


def post(route, body=None):
    """To the server on vLLM's default port."""
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:8000/{route}", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
        return answer.read()


def completion(prompt, count):
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "return_token_ids": True}
    return json.loads(post("v1/completions", body))


def complete():
    """The tokens with which the server continues the prompt."""
    return completion(PROMPT, TOKENS)["choices"][0]["token_ids"]
