"""`longarm.transformers.from_pretrained`, beside transformers' own from disk."""

import json
import os
import pathlib
import subprocess
import sys

import pytest
from test_weights_model import download

import longarm

SOURCE = pathlib.Path(__file__).resolve().parents[2]
SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
         "num_key_value_heads": 2}
RANDOM = {
    "llama": {},
    "mixtral": {"num_local_experts": 12},
    "qwen3_moe": {"num_experts": 12, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


@pytest.fixture
def transformers(torch):
    import transformers

    return transformers


@pytest.fixture
def save(torch, transformers, tmp_path):
    """Saves a small random model, and returns its folder."""

    def save(kind="llama", folder="model", **options):
        config = transformers.AutoConfig.for_model(kind, **SMALL, **RANDOM[kind])
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(tmp_path / folder, **options)
        return tmp_path / folder

    return save


@pytest.fixture
def publish(server, address):
    """Serves a folder, and returns its location."""
    return lambda folder, **options: server.publish_directory("model", folder, **options) or f"{address}/model"


def logits(model):
    import torch

    tokens = torch.tensor([[37, 3, 9, 1]])
    with torch.no_grad():
        return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits


def assert_same(model, expected):
    assert (type(model), model.dtype, model.training) == (type(expected), expected.dtype, False)
    assert model.num_parameters() == expected.num_parameters()  # So the same ones are tied.
    assert model.config.to_dict() | {"_name_or_path": ""} == expected.config.to_dict() | {"_name_or_path": ""}
    assert getattr(model, "generation_config", None) == getattr(expected, "generation_config", None)
    assert logits(model).equal(logits(expected))


@pytest.mark.parametrize(
    "name, auto, other_type",
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM", "bfloat16"),
        ("google/flan-t5-small", "AutoModelForSeq2SeqLM", "float16"),  # In that type, some layers stay float32.
        ("google-bert/bert-base-uncased", "AutoModelForMaskedLM", "bfloat16"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", "float32"),
        ("mixtral", "AutoModelForCausalLM", "float32"),
        ("qwen3_moe", "AutoModelForCausalLM", "float16"),
    ],
)
def test_a_model_equals_the_one_from_disk(transformers, save, publish, name, auto, other_type):
    folder = save(name, max_shard_size="50KB") if name in RANDOM else download(name)
    cls, location = getattr(transformers, auto), publish(folder)
    for keywords in ({}, {"dtype": other_type}):
        expected = cls.from_pretrained(folder, **keywords)
        for transport in ("local", "tcp"):
            options = {"client_options": {"transport": transport}, **keywords}
            assert_same(longarm.transformers.from_pretrained(cls, location, **options), expected)


def test_a_tokenizer_and_a_configuration_equal_those_from_disk(transformers, publish, tmp_path):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    location, chat = publish(folder), [{"role": "user", "content": "Hello"}]
    tokenizer = longarm.transformers.from_pretrained(transformers.AutoTokenizer, location, padding_side="left")
    expected = transformers.AutoTokenizer.from_pretrained(folder)
    assert (tokenizer.apply_chat_template(chat), tokenizer.padding_side) == (expected.apply_chat_template(chat), "left")
    tokenizer.save_pretrained(tmp_path / "saved")
    config = longarm.transformers.from_pretrained(transformers.AutoConfig, location, num_hidden_layers=3)
    assert (config.hidden_size, config.num_hidden_layers) == (576, 3)


def test_a_processor_loads_with_its_parts(transformers, publish, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "a": 3, "b": 4}))
    extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000)
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(tmp_path / "model")
    processor = longarm.transformers.from_pretrained(transformers.AutoProcessor, publish(tmp_path / "model"))
    assert (processor.feature_extractor.sampling_rate, processor.tokenizer("ab a").input_ids) == (8000, [3, 4, 2, 3])


@pytest.mark.parametrize("name", ["AutoModelForCausalLM", "LlamaForCausalLM"])
def test_keywords_reach_the_configuration_and_the_loading(transformers, save, publish, name):
    cls, folder = getattr(transformers, name), save()
    keywords = {"num_hidden_layers": 1, "attn_implementation": "eager", "dtype": "float32", "output_loading_info": True}
    model, report = longarm.transformers.from_pretrained(cls, publish(folder), **keywords)
    expected, expected_report = cls.from_pretrained(folder, **keywords)
    assert_same(model, expected)
    assert (report, model.config._attn_implementation) == (expected_report, "eager")
    assert report["unexpected_keys"] and model.name_or_path.startswith("longarm://")


def test_the_text_part_of_a_larger_model_loads_alone(transformers, publish, tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
    text = SMALL | {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 16}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    cls = transformers.AutoModelForCausalLM
    assert_same(longarm.transformers.from_pretrained(cls, publish(tmp_path)), cls.from_pretrained(tmp_path))


def test_a_device_map_places_the_layers(transformers, save, publish, tmp_path):
    cls, folder = transformers.AutoModelForCausalLM, save()
    places = {"model": "cpu", "lm_head": "disk"}
    model = longarm.transformers.from_pretrained(cls, publish(folder), device_map=places, offload_folder=tmp_path)
    assert model.hf_device_map == places and model.lm_head.weight.is_meta
    assert logits(model).equal(logits(cls.from_pretrained(folder)))


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_subfolder_and_a_variant_choose_the_files(transformers, save, publish, shard_size):
    save(folder="model/text")
    folder = save(folder="model/text", variant="ema", max_shard_size=shard_size).parent
    cls, keywords = transformers.AutoModelForCausalLM, {"subfolder": "text", "variant": "ema"}
    model = longarm.transformers.from_pretrained(cls, publish(folder), **keywords)
    assert_same(model, cls.from_pretrained(folder, **keywords))


def test_a_models_own_code_runs_only_if_it_is_trusted(save, publish, run_program, monkeypatch, tmp_path):
    folder = save()
    (folder / "own.py").write_text("from transformers import LlamaForCausalLM\nclass Own(LlamaForCausalLM): pass\n")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModelForCausalLM": "own.Own"}}))
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = """
        import sys, longarm, transformers
        transformers.logging.disable_progress_bar()
        cls = transformers.AutoModelForCausalLM
        for trust in (None, True):
            model = longarm.transformers.from_pretrained(cls, sys.argv[1], trust_remote_code=trust)
            print(type(model).__name__)
    """
    assert run_program(program, publish(folder)).split() == ["LlamaForCausalLM", "Own"]
    assert not list(tmp_path.glob("longarm-*"))  # The copies of the small files have gone with the process.


@pytest.mark.parametrize("mapped", [False, True])
def test_a_model_is_the_callers_own_and_outlives_its_server(transformers, save, server, publish, mapped):
    cls, folder = transformers.AutoModelForCausalLM, save()
    location = publish(folder, map=mapped)
    changed, model = (longarm.transformers.from_pretrained(cls, location) for _ in range(2))
    changed.lm_head.weight.data.zero_()
    server.stop()
    assert_same(model, cls.from_pretrained(folder))


def test_a_trainers_version_loads_with_a_configuration(transformers, save, server, address):
    cls = transformers.AutoModelForCausalLM
    trained = cls.from_pretrained(save())
    with longarm.weights.Publisher(server, "policy") as publisher:
        publisher.publish(trained)
        with pytest.raises(FileNotFoundError, match="no config.json; pass config="):
            longarm.transformers.from_pretrained(cls, f"{address}/policy")
        model = longarm.transformers.from_pretrained(cls, f"{address}/policy", config=trained.config)
    assert logits(model).equal(logits(trained))


def test_a_configuration_and_weights_of_two_versions_are_not_mixed(transformers, save, publish, monkeypatch):
    location, other, open_weights = publish(save()), save("mixtral", "other"), longarm.weights.open
    monkeypatch.setattr(longarm.weights, "open", lambda *arguments: publish(other) and open_weights(*arguments))
    with pytest.raises(longarm.Error, match="was replaced"):
        longarm.transformers.from_pretrained(transformers.AutoModelForCausalLM, location)


def test_no_weights_reach_the_disk(transformers, save, publish):
    folder = save()
    (folder / "pytorch_model.bin").write_bytes(b"weights")
    config = longarm.transformers.from_pretrained(transformers.AutoConfig, publish(folder))
    assert sorted(os.listdir(config.name_or_path)) == ["config.json", "generation_config.json"]


def test_memory_peaks_near_the_models_size(torch):
    """Experts are the hard case: all are read, and then copied into fused tensors."""
    command = [sys.executable, SOURCE / "bench/from_pretrained", "--longarm", os.environ["LONGARM"], "--experts"]
    table = subprocess.check_output([*command, "--mib=256", "--turns=1", "--transports=tcp"], text=True)
    peaks = [float(row.split("|")[-3]) for row in table.splitlines() if "`tcp`" in row]
    assert len(peaks) == 2 and max(peaks) < 1.4, table
