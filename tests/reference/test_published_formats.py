"""Base models in MXFP4, FP8, NVFP4 and bitsandbytes' NF4, against the same model decoded by another library."""

import shutil

import bitsandbytes.functional as bnb
import pytest
import torch
from alignment import training_of
from layouts import flags
from parity import FRESH_LORA, GRADIENT_STEP, PACKED, assert_same_training, from_adapter, reference_training
from tiny_models import edit_json, edit_tensors, load_model, read_json, read_tensors, write_adapter, write_model
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

STEP = GRADIENT_STEP | PACKED
WIDE = {"hidden_size": 160, "intermediate_size": 288, "head_dim": 16, "num_attention_heads": 4}
E4M3 = torch.float8_e4m3fn


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


# Each gives the tensors that stand for one matrix, by what follows its name, and the matrix decoded.
def mxfp4(weight):
    experts, inputs, outputs = weight.shape
    blocks = random_bytes(experts, outputs, inputs // 32, 16)
    scales = random_bytes(experts, outputs, inputs // 32, low=120, high=123)
    return {"_blocks": blocks, "_scales": scales}, convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


def block_fp8(weight):
    """transformers decodes only whole blocks, so it is given a padded matrix."""
    rows, columns = weight.shape
    codes, scales = (weight * 100).to(E4M3), torch.rand(-(-rows // 128), -(-columns // 128)) / 200 + 0.005
    padded = torch.nn.functional.pad(codes.float(), (0, -columns % 128, 0, -rows % 128)).to(E4M3)
    quantiser = type("Quantiser", (), {"quantization_config": FineGrainedFP8Config()})
    decoded = Fp8Dequantize(quantiser)._dequantize_one(padded, scales, torch.float32)
    return {"": codes, "_scale_inv": scales}, decoded[:rows, :columns]


def fp8_with_one_scale(weight):
    codes, scale = (weight * 100).to(E4M3), torch.rand(weight.shape[:-2] + (1, 1) * (weight.ndim - 2)) / 200 + 0.005
    return {"": codes, "_scale_inv": scale}, codes.float() * scale


def fp8_by_row(weight):
    codes, scales = (weight * 100).to(E4M3), torch.rand(len(weight), 1) / 200 + 0.005
    return {"": codes, "_scale": scales}, codes.float() * scales


def nvfp4(weight):
    factor = torch.tensor(2.0**-9)
    tensor = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=factor)
    parts = {"": tensor.qdata.view(torch.uint8), "_scale": tensor.scale.view(len(weight), -1), "_scale_2": factor}
    return parts, tensor.dequantize(torch.float32)


def packed_nvfp4(weight):
    parts, decoded = nvfp4(weight)
    return {"_packed": parts[""], "_scale": parts["_scale"], "_global_scale": 1 / parts["_scale_2"][None]}, decoded


def nf4(weight, nested=True):
    codes, state = bnb.quantize_4bit(weight.flatten(), blocksize=64, quant_type="nf4", compress_statistics=nested)
    decoded = bnb.dequantize_4bit(codes, state).view(weight.shape)
    state.shape = weight.shape
    return {"": codes} | {f".{name}": tensor for name, tensor in state.as_dict(packed=True).items()}, decoded


BNB = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
# The family, what the names of its quantised matrices end in, their encoder, and `quantization_config`.
FORMATS = {
    "mxfp4": ("gpt_oss", "_proj", mxfp4, {"quant_method": "mxfp4"}),
    "block_fp8": ("llama", "_proj.weight", block_fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "fp8_stacks": ("gemma4_moe", ("_proj", "o_proj.weight"), fp8_with_one_scale, {"quant_method": "fp8"}),
    "fp8_rows": (
        "llama",
        "_proj.weight",
        fp8_by_row,
        {"quant_method": "compressed-tensors", "format": "float-quantized"},
    ),
    "nvfp4": (
        "mistral3",
        ("o_proj.weight", "up_proj.weight"),
        nvfp4,
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    ),
    "packed_nvfp4": (
        "llama",
        "_proj.weight",
        packed_nvfp4,
        {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"},
    ),
    "nf4": ("gemma3_vl", "_proj.weight", nf4, BNB),
    "nf4_with_plain_scales": ("llama", "q_proj.weight", lambda weight: nf4(weight, nested=False), BNB),
}


def write_quantised(job, name):
    """Leaves the quantised model in the job, and returns the folder of the decoded one."""
    family, ending, encode, config = FORMATS[name]
    torch.manual_seed(0)
    decoded = shutil.copytree(write_model(job.model, family, std=0.08, **WIDE), job.folder / "decoded")
    encoded = {name: encode(it) for name, it in read_tensors(job.model).items() if name.endswith(ending)}
    parts = {name + end: part.contiguous() for name, (own, _) in encoded.items() for end, part in own.items()}
    edit_tensors(job.model, dict.fromkeys(encoded) | parts)
    edit_tensors(decoded, {name: values.contiguous() for name, (_, values) in encoded.items()})
    edit_json(job.model / "config.json", quantization_config=config)
    return decoded


@pytest.mark.parametrize("name", FORMATS)
def test_a_full_run_starts_from_the_decoded_weights(job, name):
    expected = read_tensors(write_quantised(job, name))
    output = job.train().output
    actual = read_tensors(output)
    assert actual.keys() == expected.keys() and "quantization_config" not in read_json(output / "config.json")
    for key, tensor in expected.items():
        # Tensors that are only copied are decoded to bf16.
        torch.testing.assert_close(actual[key], tensor.to(actual[key].dtype), rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", FORMATS)
def test_an_adapter_trains_on_the_codes(job, name):
    decoded = write_quantised(job, name)
    adapter = write_adapter(
        job.folder / "adapter", decoded, target_modules=r"model\.(language_model\.)?layers\..*\.[qo]_proj"
    )
    expected = reference_training(load_model(decoded, adapter), **STEP)
    for options in (flags("tensor2"), ["--fused-kernels=false"]):
        assert_same_training(
            training_of(job.train(*options, **STEP | from_adapter(adapter)), decoded, adapter), expected
        )


@pytest.mark.usefixtures("mock")
@pytest.mark.parametrize("name", ["mxfp4", "block_fp8", "nvfp4", "nf4"])
def test_the_gpu_kernel_reads_the_codes(job, name):
    write_quantised(job, name)
    runs = [job.train(**FRESH_LORA, device=device) for device in ("cuda", "cpu")]
    assert runs[0].column("loss") == pytest.approx(runs[1].column("loss"), rel=1e-5) and "warning" not in runs[0].stderr


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "mxfp4",
            {"model.layers.0.mlp.experts.down_proj_scales": None},
            "lacks `model.layers.0.mlp.experts.down_proj_scales`",
        ),
        ("block_fp8", {"model.layers.0.mlp.up_proj.weight_scale_inv": torch.ones(9, 5)}, "other than 128 by 128"),
        (
            "nf4_with_plain_scales",
            {"model.layers.0.self_attn.q_proj.weight.absmax": torch.ones(3)},
            "do not fit its codes",
        ),
    ],
)
def test_a_damaged_matrix_is_named(job, name, change, message):
    write_quantised(job, name)
    edit_tensors(job.model, change)
    assert message in job.refusal()


def test_another_format_is_refused_by_name(job):
    edit_json(write_model(job.model, "llama") / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    assert "not supported (`gptq`)" in job.refusal()
