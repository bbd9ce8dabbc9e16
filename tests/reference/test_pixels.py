"""The pixels that a vision tower gets, against Pillow and the model's processor."""

from pathlib import Path

import numpy
import pytest
import torch
from conftest import run
from PIL import Image, ImageOps
from tiny_vision import load_processor, picture, write_vision_model

ORIENTATION = 0x0112
SIZES = [(41, 17), (13, 38), (1, 1), (5, 7), (640, 427), (24, 24), (300, 2), (3, 290), (30, 30), (29, 31)]


def load_image(file):
    """As `datasets` hands it to the processor."""
    return ImageOps.exif_transpose(Image.open(file))


def in_levels(processor, family, image):
    """The processor's pixels as the probe writes them, and the size of one level of 255 there."""
    images = processor.image_processor
    output = images([image] if "idefics" not in family else [[image]], return_tensors="pt")
    values, level = output["pixel_values"].float(), 1 / 255
    if "qwen" in family:
        side = images.patch_size
        return values.view(-1, 3, 2, side, side)[:, :, 0].movedim(1, -1), level / max(images.image_std)
    if "idefics" in family:
        blocks = values.shape[-1] // 6
        return values.view(-1, 3, blocks, 3, 2, blocks, 3, 2).permute(0, 2, 5, 3, 6, 4, 7, 1), 2 * level
    places = output["image_position_ids"][0]
    values, (x, y) = values[0, places[:, 0] >= 0], places[places[:, 0] >= 0].T
    if family == "gemma4_unified":
        return values, level
    return 2 * values[((y // 2 * 1000 + x // 2) * 4 + y % 2 * 2 + x % 2).argsort()] - 1, 2 * level


@pytest.fixture
def compare(job, programs):
    def assert_same_pixels(family, files, prepare=load_image, **settings):
        write_vision_model(job.model, family)
        processor = load_processor(job.model, **settings.get("processor_kwargs", {}))
        run(programs / "checkpoint_loading_probe", job.config(**settings), *files)
        for file in files:
            theirs, level = in_levels(processor, family, prepare(str(file)))
            ours = torch.from_numpy(numpy.fromfile(f"{file}.pixels", "float32"))
            assert ours.shape == theirs.flatten().shape, file.name
            assert (ours - theirs.flatten()).abs().max() <= 1.001 * level, file.name

    return assert_same_pixels


def saved(image, file, **options):
    image.save(file, **options)
    return Path(file)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4", "gemma4_unified", "idefics3"])
def test_images_of_many_shapes(job, compare, family):
    compare(family, [saved(picture(*size), job.new_path(f"{size}.png")) for size in SIZES])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3_vl", {"max_pixels": 5000, "min_pixels": 2000, "resample": 2, "image_mean": [0.1, 0.2, 0.3]}),
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"do_resize": False, "max_image_size": {"longest_edge": 18}, "resample": 3}),
    ],
)
def test_processor_kwargs(job, compare, family, changes):
    compare(family, [saved(picture(*size), job.new_path("a.png")) for size in SIZES[:4]], processor_kwargs=changes)


def test_every_kind_of_file(job, compare):
    colour, alpha = picture(37, 22), picture(37, 22, seed=1).convert("L")
    with_alpha = Image.merge("RGBA", [*colour.split(), alpha])
    deep = Image.fromarray(numpy.asarray(alpha).astype("uint16") * 2)
    kinds = {
        "plain.jpg": (colour, {}),
        "full-colour.jpg": (colour, {"subsampling": 0, "quality": 95}),
        "progressive.jpg": (colour, {"progressive": True}),
        "grey.jpg": (alpha, {}),
        "cmyk.jpg": (Image.merge("CMYK", with_alpha.split()), {}),
        "png-by-another-name.jpg": (colour, {"format": "PNG"}),
        "grey.png": (alpha, {}),
        "bits.png": (alpha.convert("1"), {}),
        "deep.png": (deep, {}),
        "alpha.png": (with_alpha, {}),
        "grey-alpha.png": (with_alpha.convert("LA"), {}),
        "palette.png": (colour.quantize(13), {}),
        "palette-alpha.png": (with_alpha.quantize(13), {}),
        "keyed.png": (colour.quantize(13), {"transparency": 3}),
        "animated.png": (colour, {"save_all": True, "append_images": [alpha.convert("RGB")]}),
        "lossy.webp": (colour, {}),
        "lossless.webp": (colour, {"lossless": True}),
        "alpha.webp": (with_alpha, {}),
        "animated.webp": (colour, {"save_all": True, "append_images": [alpha.convert("RGB")]}),
    }
    for orientation in range(1, 9):
        (exif := Image.Exif())[ORIENTATION] = orientation
        kinds |= {f"turned-{orientation}.{kind}": (colour, {"exif": exif}) for kind in ("jpg", "png", "webp")}
    compare("gemma4", [saved(image, job.folder / name, **options) for name, (image, options) in kinds.items()])


@pytest.mark.parametrize(("size", "algorithm"), [(20, "bilinear"), ([26, 14], "bicubic"), (48, "lanczos")])
def test_image_size_as_in_axolotl(job, compare, size, algorithm):
    def prepare(file):
        image, method = load_image(file), Image.Resampling[algorithm.upper()]
        return image.resize(size, method) if isinstance(size, list) else ImageOps.pad(image, (size, size), method)

    files = [saved(picture(*each), job.new_path("a.png")) for each in SIZES[:6]]
    compare("qwen3_vl", files, prepare, image_size=size, image_resize_algorithm=algorithm)
