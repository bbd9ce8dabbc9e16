"""Builds and loads the tiny random models, adapters, tokenizer and samples that the comparisons run on."""

import json
import random
import string

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from tiny_families import VOCABULARY, config_json
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

NOT_TRAINED = -100
ROW_TOKENS = 48
SAMPLES_PER_ROW = 3
DROPOUTS = {"llama": {"attention_dropout": 0.2}, "gpt2": {"attn_pdrop": 0.2, "embd_pdrop": 0.1, "resid_pdrop": 0.15}}
DROPOUTS["phi"] = {"embd_pdrop": 0.1, "resid_pdrop": 0.15}

TOKENIZER_SIZE = 30
END_OF_TEXT, END_OF_TEXT_ID = "<|endoftext|>", 2
END_OF_TURN, END_OF_TURN_ID = "<|end|>", 9
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role + '\\n' + message.content + '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant\\n' }}{% endif %}"
)


def tiny_config(family, **changes):
    return AutoConfig.for_model(**config_json(family, **changes))


def published_class(config):
    is_multimodal = hasattr(config, "text_config") or config.model_type == "mistral4"
    return AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM


def is_gain(name, tensor, family):
    is_offset_from_1 = family.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next")) and "attn.norm" not in name
    is_offset_from_1 |= family == "nemotron"
    return tensor.ndim == 1 and name.endswith(("scale", "scalar", ".D", "weight")) and not is_offset_from_1


def tiny_model(family, std=0.15, **changes):
    config = tiny_config(family, **changes)
    return randomised(published_class(config).from_config(config, attn_implementation="eager"), family, std)


def randomised(model, family, std=0.15):
    """Leaves no weight or stored buffer so small, or so near its usual start, that leaving it out would not show."""
    generator = torch.Generator().manual_seed(1)
    buffers = [(name, it) for name, it in model.named_buffers() if name.endswith(("_bias", "layer_scalar"))]
    for name, tensor in [*model.named_parameters(), *buffers]:
        mean = float(is_gain(name, tensor, family))
        torch.nn.init.normal_(tensor, mean=mean, std=std if tensor.ndim > 1 else 0.15, generator=generator)
    return model


def write_model(folder, family, **changes):
    tiny_model(family, **changes).save_pretrained(folder)
    return folder


def with_adapter(model, **changes):
    options = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"}
    if any(name.endswith(".experts") for name, _ in model.named_modules()):
        # There PEFT would also adapt the router and the fused experts, as `target_parameters`.
        options["target_modules"] = ["q_proj", "k_proj", "v_proj", "o_proj"]
    return get_peft_model(model, LoraConfig(**options | changes, fan_in_fan_out=model.config.model_type == "gpt2"))


def write_adapter(folder, base, std=0.15, **changes):
    """An adapter for the model in `base`, with a B that is not zero."""
    model = with_adapter(load_model(base), **changes)
    generator = torch.Generator().manual_seed(2)
    for parameter in trainable(model).values():
        torch.nn.init.normal_(parameter, std=std, generator=generator)
    model.save_pretrained(folder)
    return folder


def write_tokenizer(folder):
    """Lower-case letters, space, newline and the two special tokens, with no merges."""
    tokens = [*string.ascii_lowercase, "Ġ", "Ċ"]
    tokens.insert(END_OF_TEXT_ID, END_OF_TEXT)
    tokens.insert(END_OF_TURN_ID, END_OF_TURN)
    engine = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens([END_OF_TEXT, END_OF_TURN])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=engine, eos_token=END_OF_TEXT, chat_template=CHAT_TEMPLATE)
    tokenizer.save_pretrained(folder)
    return tokenizer


def load_model(folder, adapter=None, embedding_rows=None):
    """Loads in fp32, and fails on any tensor that transformers or peft would miss or pass over."""
    model, report = published_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    if embedding_rows:
        model.resize_token_embeddings(embedding_rows, mean_resizing=False)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
        odd_names = read_tensors(adapter).keys() ^ get_peft_model_state_dict(model, save_embedding_layers=False).keys()
        assert not odd_names, odd_names
    return model


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def read_tensors(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def edit_tensors(folder, changes):
    """Rewrites the folder's one weight file. None removes a tensor."""
    (file,) = folder.glob("*.safetensors")
    tensors = {name: tensor.clone() for name, tensor in (load_file(file) | changes).items() if tensor is not None}
    save_file(tensors, file, metadata={"format": "pt"})


def read_json(file):
    return json.loads(file.read_text())


def edit_json(file, **changes):
    """None removes a key."""
    kept = {key: value for key, value in read_json(file).items() if key not in changes}
    file.write_text(json.dumps(kept | {key: value for key, value in changes.items() if value is not None}))


def random_samples(rows, row_tokens=ROW_TOKENS, vocabulary=VOCABULARY):
    """Samples of uneven lengths and masks. Packed in order, each SAMPLES_PER_ROW of them fill one row."""
    generator = random.Random(3)
    samples = []
    for _ in range(rows):
        lengths = [generator.randint(4, row_tokens // SAMPLES_PER_ROW + 4) for _ in range(SAMPLES_PER_ROW - 1)]
        lengths.append(row_tokens - generator.randint(0, 2) - sum(lengths))
        for length in lengths:
            ids = generator.choices(range(vocabulary), k=length)
            share = generator.choice([0.3, 0.7, 1])
            labels = [token if generator.random() < share else NOT_TRAINED for token in ids[:-1]]
            samples.append({"input_ids": ids, "labels": [*labels, ids[-1]]})
    return samples
