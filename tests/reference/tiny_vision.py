"""Tiny vision-language models with their processors, pictures for them, and what transformers makes of both."""

import copy
import json
import string

import numpy
import torch
import transformers
from PIL import Image
from tiny_families import RECENT, SMALL
from tiny_models import END_OF_TEXT, END_OF_TEXT_ID, END_OF_TURN, END_OF_TURN_ID, NOT_TRAINED, randomised
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, PreTrainedTokenizerFast
from transformers.image_utils import load_image

MARKERS = ["<image>", "<start>", "<stop>", "<|video|>", "<audio>", "<fake_token_around_image>", "<global-img>"]
MARKERS += ["<end_of_utterance>", *(f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3))]
TOKENS = [*string.ascii_lowercase, "Ġ", "Ċ", *MARKERS]
TOKENS.insert(END_OF_TEXT_ID, END_OF_TEXT)
TOKENS.insert(END_OF_TURN_ID, END_OF_TURN)
IMAGE, START, STOP, VIDEO, AUDIO = map(TOKENS.index, MARKERS[:5])
TEMPLATE = (
    "{% for message in messages %}{{ message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ 'PLACEHOLDER' if part.type == 'image' else part.text }}{% endfor %}{% endif %}{{ '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant\\n' }}{% endif %}"
)

SIZED = {"vocab_size": len(TOKENS), "eos_token_id": END_OF_TURN_ID}
QWEN_TOWER = {"hidden_size": 24, "intermediate_size": 34, "depth": 2, "num_heads": 3, "patch_size": 3}
QWEN_TOWER |= {"out_hidden_size": 60, "num_position_embeddings": 25}
QWEN = {"video_token_id": VIDEO, "vision_start_token_id": START, "vision_end_token_id": STOP}
GEMMA = {"video_token_id": VIDEO, "audio_token_id": AUDIO, "boi_token_id": START, "eoi_token_id": STOP}
VIT = {"hidden_size": 20, "intermediate_size": 34, "num_hidden_layers": 2, "patch_size": 2}
GEMMA_TOWER = VIT | {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8, "pooling_kernel_size": 2}
GEMMA_TOWER |= {"position_embedding_size": 140}
# These clip one value in a hundred. None is so near a bound that rounding decides whether it has a gradient.
BOUNDS = {"input_min": -2.4, "input_max": 2.2, "output_min": -1.9, "output_max": 1.7}
SEES_WHOLE_IMAGES = {"use_bidirectional_attention": "vision"}
IDEFICS = {"vision_config": VIT | {"num_attention_heads": 4, "image_size": 12}, "scale_factor": 3}
IDEFICS["text_config"] = SMALL | {"model_type": "llama"}


def with_sections(family, sections):
    return RECENT[family] | {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": sections}}


CONFIGS = {
    "qwen3_vl": QWEN
    | {"model_type": "qwen3_vl", "text_config": with_sections("qwen3_vl", [4, 2, 1]) | {"num_hidden_layers": 3}}
    | {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0, 1]}},
    "qwen3_5": QWEN
    | {"model_type": "qwen3_5", "vision_config": QWEN_TOWER, "tie_word_embeddings": True}
    | {"text_config": with_sections("qwen3_5", [1, 1, 1]) | {"head_dim": 24}},
    "gemma4": GEMMA
    | {"model_type": "gemma4", "text_config": RECENT["gemma4"] | {"vocab_size_per_layer_input": len(TOKENS)}}
    | {"vision_config": GEMMA_TOWER | {"use_clipped_linears": True}},
    "gemma4_large": GEMMA
    | {"model_type": "gemma4", "text_config": RECENT["gemma4_moe"] | SEES_WHOLE_IMAGES}
    | {"vision_config": GEMMA_TOWER | {"standardize": True, "num_key_value_heads": 2}},
    "gemma4_unified": GEMMA
    | {"model_type": "gemma4_unified", "text_config": RECENT["gemma4_unified"] | SEES_WHOLE_IMAGES}
    | {
        "vision_config": {"patch_size": 2, "pooling_kernel_size": 2, "mm_posemb_size": 70}
        | {"mm_embed_dim": 20, "output_proj_dims": 20}
    },
    "idefics3": IDEFICS | {"model_type": "idefics3"},
}
VARIANTS = {
    "qwen3_5_moe": CONFIGS["qwen3_5"]
    | {"model_type": "qwen3_5_moe", "text_config": with_sections("qwen3_5_moe", [1, 1, 0])},
    "smolvlm": IDEFICS | {"model_type": "smolvlm"},
}


def make_tokenizer():
    engine = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens([END_OF_TEXT, END_OF_TURN, *MARKERS])
    roles = {"image_token": "<image>", "video_token": "<|video|>", "audio_token": "<audio>"}
    roles |= {"boi_token": "<start>", "eoi_token": "<stop>", "boa_token": "<start>", "eoa_token": "<stop>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=engine, eos_token=END_OF_TURN, pad_token=END_OF_TEXT, extra_special_tokens=roles
    )


def make_processor(family):
    t = transformers
    placeholder = "<start><image><stop>" if "qwen" in family else "<image>"
    parts = {"tokenizer": make_tokenizer(), "chat_template": TEMPLATE.replace("PLACEHOLDER", placeholder)}
    if "qwen" in family:
        images = t.Qwen2VLImageProcessor(patch_size=3, size={"shortest_edge": 144, "longest_edge": 900})
        return t.Qwen3VLProcessor(images, video_processor=t.Qwen3VLVideoProcessor(), **parts)
    name = {"gemma4_unified": "Gemma4Unified", "idefics3": "Idefics3", "smolvlm": "Idefics3"}.get(family, "Gemma4")
    if "gemma4" in family:
        parts["video_processor"] = getattr(t, name + "VideoProcessor")()
        settings = {"patch_size": 2, "pooling_kernel_size": 2, "max_soft_tokens": 70}
        parts["feature_extractor"] = getattr(t, name + "AudioFeatureExtractor")()
    else:
        settings = {"size": {"longest_edge": 30}, "max_image_size": {"longest_edge": 12}}
        parts["image_seq_len"] = 4
    return getattr(t, name + "Processor")(image_processor=getattr(t, name + "ImageProcessor")(**settings), **parts)


def load_processor(folder, **settings):
    """Where torchvision has no Lanczos filter, transformers would put another in its place."""
    processor = AutoProcessor.from_pretrained(folder, **settings)
    if processor.image_processor.resample == Image.Resampling.LANCZOS:
        processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **settings)
    return processor


def write_vision_model(folder, family, tower=(), text=()):
    """Gives the processor, as it loads from the folder."""
    settings = copy.deepcopy((CONFIGS | VARIANTS)[family]) | {"image_token_id": IMAGE}
    settings["text_config"].update(text, **SIZED)
    settings["vision_config"].update(tower)
    config = AutoConfig.for_model(**settings)
    model = randomised(AutoModelForImageTextToText.from_config(config, attn_implementation="eager"), family)
    for name, gain in model.named_parameters():
        # Gemma's tower does not scale its scores. With gains of 1, fp32 itself is 1e-3 off in heads of 72.
        if "vision_tower" in name and name.endswith("q_norm.weight"):
            gain.data *= len(gain) ** -0.5
    for name, buffer in model.named_buffers():
        if (bound := BOUNDS.get(name.rpartition(".")[2])) is not None:
            buffer.fill_(bound)
        if name.endswith("std_scale"):
            buffer.copy_(torch.linspace(0.5, 1.5, len(buffer)))
    model.get_output_embeddings().weight.data[[IMAGE, VIDEO, AUDIO]] = 0  # So that it never writes these.
    model.save_pretrained(folder)
    make_processor(family).save_pretrained(folder)
    return load_processor(folder)


def picture(width, height, seed=0):
    """Noise, on which any other filter or offset shows."""
    return Image.fromarray(
        numpy.random.default_rng([seed, width, height]).integers(0, 256, (height, width, 3), "uint8")
    )


def image_part(folder, width, height, seed=0):
    path = folder / f"{width}x{height}-{seed}.png"
    picture(width, height, seed).save(path)
    return {"type": "image", "path": str(path)}


def turn(role, *parts):
    return {"role": role, "content": [{"type": "text", "text": it} if isinstance(it, str) else it for it in parts]}


def chats(folder):
    """With images of many shapes: none, two together, one in a later turn, and one that another chat has too."""
    # None loses over twice as much height as width. Pillow 13 would resize it in another order than Pillow 12.
    wide, tall, small, large, square = (
        image_part(folder, *size) for size in [(41, 17), (11, 29), (5, 7), (90, 61), (24, 24)]
    )
    conversations = [
        [turn("user", wide, "what is it"), turn("assistant", "a dog")],
        [turn("user", "no picture"), turn("assistant", "then no answer")],
        [turn("user", "this", tall, small, "or that"), turn("assistant", "the first")],
        [turn("user", "hi"), turn("assistant", "yes"), turn("user", large), turn("assistant", "sheep")],
        [turn("user", wide, "again"), turn("assistant", "still a dog")],
        [turn("user", "look", square), turn("assistant", "a gate")],
    ]
    return [{"messages": messages} for messages in conversations]


def encode(processor, messages, **options):
    """The processor's tensors for one conversation."""
    parts = [part for message in messages for part in message["content"]]
    images = [load_image(part["path"]) for part in parts if part["type"] == "image"]
    text = processor.apply_chat_template(messages, **options)
    return dict(processor(text=[text], images=[images] if images else None, return_tensors="pt"))


def as_sample(processor, messages):
    """What the assistant writes is trained."""
    inputs = encode(processor, messages)
    ids = inputs["input_ids"][0].tolist()
    labels = [NOT_TRAINED] * len(ids)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = encode(processor, messages[:index], add_generation_prompt=True)["input_ids"].shape[1]
            end = encode(processor, messages[: index + 1])["input_ids"].shape[1]
            labels[start:end] = ids[start:end]
    return {"input_ids": ids, "labels": labels, "inputs": inputs}


def log_probabilities(model, sample):
    """Of the sample's targets."""
    labels = torch.tensor(sample["labels"][1:])
    logits = model(**sample["inputs"], use_cache=False).logits[0, :-1]
    return -torch.nn.functional.cross_entropy(logits, labels, reduction="none")[labels != NOT_TRAINED]


def one_at_a_time(model, samples):
    return -torch.cat([log_probabilities(model, sample) for sample in samples]).mean()


def greedy_answer(model, processor, messages, tokens):
    inputs = encode(processor, messages, add_generation_prompt=True)
    output = model.generate(**inputs, do_sample=False, max_new_tokens=tokens)[0, inputs["input_ids"].shape[1] :]
    has_stopped = output[-1] in torch.tensor(model.generation_config.eos_token_id)
    return processor.tokenizer.decode(output[:-1] if has_stopped else output)


def dumped(job, **settings):
    """The samples, as `drover preprocess --dump` writes them."""
    file = job.new_path("dump.jsonl")
    job.run("preprocess", "--dump", file, **settings)
    return [json.loads(line) for line in file.read_text().splitlines()]
