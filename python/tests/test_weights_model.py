"""A real model, the examples and the manual."""

import itertools
import json
import os
import pathlib
import random
import re
import runpy
import subprocess
import sys

import pytest
import safetensors

import longarm

SOURCE = pathlib.Path(__file__).resolve().parents[2]
MANUAL = "".join((SOURCE / f"docs/guides/{page}.md").read_text() for page in ("checkpoints", "trainer"))


def download(model):
    """Returns a folder of symbolic links."""
    import huggingface_hub

    try:
        files = ["*.json", "*.txt", "model.safetensors"]
        return pathlib.Path(huggingface_hub.snapshot_download(model, allow_patterns=files))
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{model} can't be downloaded: {error}")


@pytest.fixture(scope="module")
def snapshot():
    return download("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def host(snapshot):
    words = [os.environ["LONGARM"], "serve", f"gpt2={snapshot}", "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as serving:
        try:
            yield json.loads(serving.stdout.readline())["addresses"][0]
        finally:
            serving.kill()


def test_every_tensor_and_random_slices_equal_what_safetensors_reads(torch, snapshot, host, transport):
    dice = random.Random(1)
    on_disk = safetensors.safe_open(snapshot / "model.safetensors", "pt")
    with longarm.weights.open(f"{host}/gpt2", transport=transport) as served:
        assert (served.keys(), served.metadata(), served.transport) == (on_disk.keys(), on_disk.metadata(), transport)
        assert served.version is None
        for name in served:
            expected = on_disk.get_tensor(name)
            assert torch.equal(served.get_tensor(name), expected), name
            if transport == "local":
                assert torch.equal(served.get_tensor(name, copy=False), expected), name
            for _ in range(2):
                bounds = [sorted(dice.sample(range(length + 1), 2)) for length in expected.shape]
                index = tuple(slice(start, stop, dice.choice([1, 1, 3])) for start, stop in bounds)
                assert torch.equal(served.get_slice(name)[index], on_disk.get_slice(name)[index]), (name, index)


def test_a_served_model_generates_the_same_text_as_from_disk(torch, snapshot, host):
    import transformers

    prompt = "The fastest way to move memory is"
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot)
    model = transformers.AutoModelForCausalLM.from_pretrained(snapshot)
    output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12, do_sample=False)
    example = runpy.run_path(str(SOURCE / "examples/weights/generate.py"))
    assert example["generate"](f"{host}/gpt2", prompt) == tokenizer.decode(output[0]) != prompt


def test_three_readers_follow_a_trainer_with_fsdp(torch):
    example = [sys.executable, SOURCE / "examples/weights/train_and_follow.py"]
    printed = subprocess.run(example, check=True, stdout=subprocess.PIPE, text=True, timeout=170).stdout
    first, last = map(float, re.findall(r"loss of ([\d.]+)", printed))
    assert last < first / 2
    assert printed.count("ends equal to the trainer") == 3


def test_the_manuals_python_runs(torch, host, tmp_path, monkeypatch):
    monkeypatch.setenv("LONGARM_REGISTRY", str(tmp_path / "registry"))
    follow = longarm.weights.follow
    monkeypatch.setattr(longarm.weights, "follow", lambda location: itertools.islice(follow(location, timeout=60), 1))
    norm = torch.nn.ModuleDict({"ln_f": torch.nn.LayerNorm(768)})
    names = {"model": torch.nn.ModuleDict({"transformer": norm}), "rank": 0, "world_size": 1,
             "requests": range(3), "answer": lambda request: None}
    for block in re.findall(r"^```python\n(.*?)^```", MANUAL, re.M | re.S):
        exec(block.replace("node1", host).replace("0.0.0.0", "127.0.0.1"), names)
    assert names["held"] == names["updates"].version == 1
    names["server"].stop()


def test_the_readmes_first_screen_runs(torch, snapshot, host):
    import transformers

    trained = transformers.AutoModelForCausalLM.from_pretrained(snapshot)
    torch.nn.init.zeros_(trained.transformer.ln_f.weight)
    names = {"trained": trained}
    for block in re.findall(r"^```python\n(.*?)^```", (SOURCE / "README.md").read_text(), re.M | re.S)[:2]:
        exec(block.replace("node1", host).replace("0.0.0.0", "127.0.0.1"), names)
    names["server"].stop()
    assert not names["model"].transformer.ln_f.weight.any()


def test_the_manuals_listing_is_real(host):
    (shown,) = re.findall(r"^\$ longarm tensors node1/gpt2\n(.*?)^```", MANUAL, re.M | re.S)
    printed = subprocess.check_output([os.environ["LONGARM"], "tensors", f"{host}/gpt2"], text=True)
    assert set(shown.splitlines()) - {"..."} <= set(printed.splitlines())


def test_flan_t5_is_refused_while_tied_and_right_once_untied(torch, serve):
    import transformers

    folder = download("google/flan-t5-small")
    expected = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_config(expected.config).eval()
    model.lm_head.weight = model.shared.weight
    with longarm.weights.open(f"{serve(f't5={folder}').address}/t5") as served:
        with pytest.raises(longarm.Error, match="lm_head.weight"):
            served.load_into(model)
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
        served.load_into(model)
    tokens = {"input_ids": torch.tensor([[37, 3, 9, 1]]), "decoder_input_ids": torch.tensor([[0, 37]])}
    assert torch.equal(model(**tokens).logits, expected(**tokens).logits)
