"""Draws pictures of a few shapes, and writes them with a question and its answer to outputs/shapes-data."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = ["red", "green", "blue", "yellow"]
CORNERS = {"circle": 0, "square": 4, "triangle": 3}
QUESTION = "Describe the picture."


def draw(generator: random.Random) -> tuple[Image.Image, str]:
    """Each shape has a quarter of the picture to itself."""
    count, colour, shape = generator.randint(1, 3), generator.choice(COLOURS), generator.choice(list(CORNERS))
    width, height = generator.randint(280, 400), generator.randint(280, 400)
    image = Image.new("RGB", (width, height), (generator.randint(200, 255),) * 3)
    pen = ImageDraw.Draw(image)
    for quarter in generator.sample(range(4), count):
        x = width * (1 + 2 * (quarter % 2)) // 4 + generator.randint(-10, 10)
        y = height * (1 + 2 * (quarter // 2)) // 4 + generator.randint(-10, 10)
        radius = generator.randint(35, 55)
        if shape == "circle":
            pen.circle((x, y), radius, fill=colour, outline="black")
        else:
            pen.regular_polygon((x, y, radius), CORNERS[shape], fill=colour, outline="black")
    return image, f"{count} {colour} {shape}{'s' if count > 1 else ''}"


def main() -> None:
    generator = random.Random(0)
    folder = Path("outputs/shapes-data")
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 96), ("test", 48)):
        with (folder / f"{split}.jsonl").open("w") as lines:
            for index in range(count):
                image, answer = draw(generator)
                image.save(folder / f"{split}-{index}.png")
                parts = [{"type": "image", "path": f"{split}-{index}.png"}, {"type": "text", "text": QUESTION}]
                messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": answer}]
                print(json.dumps({"messages": messages}), file=lines)
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
