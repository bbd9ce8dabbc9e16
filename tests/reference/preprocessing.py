"""Runs `drover preprocess` on tiny tokenizers."""

import itertools
import json
import re

import yaml
from tiny_models import NOT_TRAINED, tiny_config
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

# transformers takes its mask from the generation blocks. Drover gets the template without them.
MARKED_TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role + '\\n' }}"
    "{% if message.role == 'assistant' %}"
    "{% if loop.last and thinking %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
    "{% generation %}{{ message.content }}"
    "{% for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
    "<|end|>{% endgeneration %}"
    "{% else %}{{ message.content }}<|end|>{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
)
TEMPLATE = re.sub("{% (end)?generation %}", "", MARKED_TEMPLATE)
WORDS = "Below is an instruction that describes a task. user assistant red next blue one two three four five six"
VOCABULARY = 400


def write_folder(folder, engine, **options):
    tiny_config("llama", vocab_size=VOCABULARY).save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=engine, **options).save_pretrained(folder)
    return folder


def trained_engine(kind):
    """As in GPT-2, with no BOS; or as in Llama 2, with a BOS and a space that it puts first."""
    special = ["<s>", "</s>", "<|start|>", "<|end|>"]
    engine = Tokenizer(models.BPE())
    if kind == "bytes":
        engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        engine.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        engine.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        engine.decoder = decoders.Metaspace(prepend_scheme="first")
        engine.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
        alphabet = [*map(chr, range(33, 127)), *"\né😀"]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet)
    engine.train_from_iterator([WORDS, *WORDS.split()], trainer)
    return engine


def write_folders(new_folder):
    return {
        kind: write_folder(
            new_folder(kind), trained_engine(kind), bos_token=bos, eos_token="</s>", chat_template=TEMPLATE
        )
        for kind, bos in {"bytes": None, "metaspace": "<s>"}.items()
    }


class Data:
    """Runs `preprocess` with the tokenizer in `model`. What it last wrote to standard error is in `log`."""

    def __init__(self, drover, folder, model):
        self.drover, self.folder, self.model = drover, folder, model

    @property
    def tokenizer(self):
        return AutoTokenizer.from_pretrained(self.model)

    def file(self, records, name="data.jsonl", **options):
        """A dataset's entry, for a file with these records or this text."""
        text = records if isinstance(records, str) else "".join(json.dumps(record) + "\n" for record in records)
        (self.folder / name).write_bytes(text.encode())
        return {"path": name, **options}

    def run(self, datasets, *flags, code=0, env=None, **settings):
        config = {"base_model": str(self.model), "datasets": list(datasets), "sequence_len": 512} | settings
        (self.folder / "run.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        result = self.drover("preprocess", "run.yaml", *flags, code=code, env=env)
        self.log = result.stderr
        return result.stdout

    def samples(self, *datasets, **settings):
        self.run(datasets, "--dump", "dump.jsonl", **settings)
        samples = [json.loads(line) for line in (self.folder / "dump.jsonl").read_text().splitlines()]
        if not settings.get("use_pose"):
            assert all(sample["position_ids"] == list(range(len(sample["input_ids"]))) for sample in samples)
        return samples

    def pairs(self, *datasets):
        """The ids of each chosen and rejected side."""
        self.run(datasets, "--dump", "dump.jsonl", rl="dpo")
        samples = map(json.loads, (self.folder / "dump.jsonl").read_text().splitlines())
        return [(sample["chosen"]["input_ids"], sample["rejected"]["input_ids"]) for sample in samples]

    def tokens(self, *datasets, **settings):
        return [(sample["input_ids"], sample["labels"]) for sample in self.samples(*datasets, **settings)]

    def texts(self, *datasets, **settings):
        """Of documents."""
        decode = self.tokenizer.decode
        return [decode(ids).removesuffix("</s>") for ids, _ in self.tokens(*datasets, **settings)]

    def lines(self, *datasets, **settings):
        return [sample["line"] for sample in self.samples(*datasets, **settings)]

    def trained_texts(self, *datasets, **settings):
        """For each sample, the text of each unbroken run of trained tokens."""
        decode = self.tokenizer.decode
        return [
            [decode(list(run)) for masked, run in itertools.groupby(labels, NOT_TRAINED.__eq__) if not masked]
            for _, labels in self.tokens(*datasets, **settings)
        ]

    def refusal(self, *datasets, **settings):
        self.run(datasets, code=2, **settings)
        return self.log
