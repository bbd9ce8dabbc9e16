// Pairs, labelled replies and prompts, from records to micro-batches.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/json.h"
#include "config/load.h"
#include "data/batch_plan.h"
#include "data/documents.h"
#include "data/inspect.h"
#include "data/micro_batch.h"
#include "data/prepare.h"
#include "data/scored_text.h"
#include "data/training_sequences.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using Texts = std::vector<std::string>;

constexpr const char* dpo = "rl: dpo\n";
constexpr const char* kto = "rl: kto\n";
constexpr const char* grpo = "rl: grpo\ntrl: {rewards: [{regex: a}], num_generations: 2}\n";

// A token is a character, `$` is EOS, and a turn is written as `role:content;`.
class AlignmentData : public ::testing::Test {
 protected:
  AlignmentData() {
    Json vocabulary = {{"\n", 0}, {"é", 1}, {"è", 2}};
    for (char character = ' '; character <= '~'; ++character) vocabulary[std::string(1, character)] = character - 29;
    folder.write("tokenizer.json", Json{{"model", {{"merges", Json::array()}, {"vocab", vocabulary}}}}.dump());
    folder.write("tokenizer_config.json", R"({"eos_token": "$", "chat_template":
        "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"})");
    codec = load_text_codec(config, folder.path(), "llama");
  }

  // In `records`, a ' stands for ". `keys` are the dataset's.
  PreparedData prepare(const std::string& settings, std::string records, const std::string& keys = "") {
    std::ranges::replace(records, '\'', '"');
    const std::string yaml =
        fmt::format("base_model: m\ndataset_prepared_path: {}\ndatasets: [{{path: {}, {}}}]\n{}",
                    folder.path().string(), folder.write("data.jsonl", records).string(), keys, settings);
    config = config::load_config(folder.write("run.yaml", yaml), {}).config;
    return prepare_data({config, &*codec, 100});
  }

  std::string text_of(std::span<const TokenId> ids) const {
    std::string text;
    for (const TokenId id : ids) text += codec->tokenizer.token_of(id);
    return text;
  }

  // Each document, with a `|` before its trained tokens.
  Texts documents(const SampleSet& samples) const {
    Texts texts;
    for (int64_t index = 0; index < samples.size(); ++index) {
      for (const Sample& document : documents_of(samples[index])) {
        const int64_t trained = document.targets();
        EXPECT_TRUE(std::ranges::equal(document.ids.last(trained), document.labels.last(trained)));
        texts.push_back(text_of(document.ids.first(document.ids.size() - trained)) + "|" +
                        text_of(document.ids.last(trained)));
      }
    }
    return texts;
  }

  testing::ScratchFolder folder;
  config::Config config;
  std::optional<TextCodec> codec;
};

struct Layout {
  std::string keys;
  std::string record;
  std::string expected;
};

constexpr const char* question = "{'role': 'user', 'content': 'Q'}";
constexpr const char* answer_a = "{'role': 'assistant', 'content': 'a'}";
constexpr const char* answer_b = "{'role': 'assistant', 'content': 'b'}";

TEST_F(AlignmentData, PairsAreReadInEveryLayout) {
  const std::string sides = "'chosen': 'a', 'rejected': 'b'";
  const std::string whole = fmt::format("'chosen': [{0}, {1}], 'rejected': [{0}, {2}]", question, answer_a, answer_b);
  const std::string chat = "user:Q;assistant:|?;";
  const std::string chatml = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n|?<|im_end|>$";
  for (const auto& [keys, record, expected] : std::vector<Layout>{
           {"", "'prompt': 'Q', " + sides, "Q|?$"},
           {"", "'prompt': 'Q', 'chosen': 'a$', 'rejected': 'b'", "Q|?$"},
           {"", "'chosen': 'Q: a', 'rejected': 'Q: b'", "Q:| ?$"},
           {"", fmt::format("'prompt': [{}], 'chosen': [{}], 'rejected': {}", question, answer_a, answer_b), chat},
           {"", whole, chat},
           {"", fmt::format("'prompt': 'Q', 'messages': [{}, {}], {}", question, answer_a, whole), chat},
           {"",
            fmt::format("'chosen': [{0}, {1}, {0}, {1}], 'rejected': [{0}, {1}, {0}, {2}]", question, answer_a,
                        answer_b),
            "user:Q;assistant:a;" + chat},
           {"type: chat_template.argilla_chat", "'prompt': 'other', " + whole, chat},
           {"type: chat_template.default", "'instruction': 'Q', 'input': 'I', " + sides, "user:Q\n\nI;assistant:|?;"},
           {"type: chat_template.default, field_messages: c, field_chosen: good",
            "'c': [{'from': 'human', 'value': 'Q'}], 'good': 'a', 'rejected': 'b'", chat},
           {"type: bradley_terry.chat_template", "'system': 'S', 'input': 'Q', " + sides, "system:S;" + chat},
           {"type: chatml.intel", "'system': 'S', 'question': 'Q', " + sides,
            "<|im_start|>system\nS<|im_end|>\n" + chatml},
           {"type: chatml.ultra", "'prompt': 'Q', " + whole, chatml},
           {"type: chatml.default", "'prompt': 'Q', 'chosen_response': 'a', 'rejected_response': 'b'", chatml},
           {"type: llama3.argilla_chat", whole,
            "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
            "|?<|eot_id|>$"},
           {"type: {field_prompt: q, prompt_format: '{system}/{prompt}', chosen_format: '{chosen}.', "
            "rejected_format: '{rejected}.'}",
            "'system': 'S', 'q': 'Q', " + sides, "S/Q|?.$"},
           {"type: user_defined.default, prompt_format: '<{prompt}>'", "'prompt': 'Q', " + sides, "<Q>|?$"},
           {"type: {format: '{instruction}+{input}='}", "'instruction': 'Q', 'input': 'I', " + sides, "Q+I=|?$"},
           {"", "'instruction': 'Q', 'input': '', " + sides,
            "Below is an instruction that describes a task. Write a response that appropriately completes the request."
            "\n\n### Instruction:\nQ\n\n### Response:\n|?$"},
       }) {
    Texts both(2, expected);
    std::ranges::replace(both[0], '?', 'a');
    std::ranges::replace(both[1], '?', 'b');
    EXPECT_EQ(documents(prepare(dpo, "{" + record + "}", keys).train), both) << keys << record;
  }
}

TEST_F(AlignmentData, AnImplicitPromptEndsBetweenCharacters) {
  EXPECT_THAT(documents(prepare(dpo, "{'chosen': 'caé', 'rejected': 'caè'}").train), ElementsAre("ca|é$", "ca|è$"));
  const PreparedData data = prepare("reward_model: true", "{'chosen': 'ab', 'rejected': 'cd'}");
  EXPECT_THAT(documents(data.train), ElementsAre("a|b$", "c|d$"));
  EXPECT_EQ(data.tally.count(Remark::no_prompt), 1);
}

TEST_F(AlignmentData, TheLengthLimitIsForEachSide) {
  const std::string records =
      "{'prompt': 'QQ', 'chosen': 'a', 'rejected': 'bb'}\n{'prompt': 'QQ', 'chosen': 'aaa', 'rejected': 'aaab'}\n"
      "{'prompt': 'QQQQQ', 'chosen': 'a', 'rejected': 'b'}";
  const std::string settings = std::string(dpo) + "sequence_len: 5\nexcess_length_strategy: ";
  const PreparedData dropped = prepare(settings + "drop", records);
  EXPECT_THAT(documents(dropped.train), ElementsAre("QQ|a$", "QQ|bb$"));
  EXPECT_EQ(dropped.train.longest_document(0), 5);
  EXPECT_EQ(dropped.train.repeated(0), 1);
  const PreparedData cut = prepare(settings + "truncate", records);
  EXPECT_THAT(documents(cut.train), ElementsAre("QQ|a$", "QQ|bb$", "QQ|aaa", "QQ|aaa"));
  EXPECT_EQ(cut.tally.count(Remark::equal_sides), 1);
  EXPECT_EQ(cut.tally.count(Remark::no_target), 1);
  EXPECT_THAT(testing::input_error([&] { prepare(settings + "raise", records); }),
              HasSubstr("data.jsonl:2: a side of the pair has 7 tokens"));
}

TEST_F(AlignmentData, PairsArePackedWholeAndRunAsTwoDocuments) {
  const std::string small = "{'prompt': 'Q', 'chosen': 'a', 'rejected': 'b'}\n";
  for (const char* order : {"false", "true"}) {
    const PreparedData data =
        prepare(fmt::format("{}sequence_len: 12\nsample_packing: true\nsample_packing_sequentially: {}", dpo, order),
                small + small + "{'prompt': 'QQQQQQQQ', 'chosen': 'a', 'rejected': 'b'}\n");
    EXPECT_THAT(BatchPlan(data.train, config).sequences(),
                ::testing::UnorderedElementsAre(Sequence{0, 1}, Sequence{2}));
    const MicroBatch batch =
        make_micro_batches(data.train, std::vector<Sequence>{{0, 1}}, 1, config, Purpose::training).at(0);
    EXPECT_THAT(batch.document_starts, ElementsAre(0, 3, 6, 9, 12));
    EXPECT_THAT(batch.samples, ElementsAre(0, 0, 1, 1));
    EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
    EXPECT_THAT(batch.weights, ElementsAre(1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 1, 0));
    EXPECT_THAT(batch.sequence_ends, ElementsAre(12));
  }
}

TEST_F(AlignmentData, KtoTakesLabelsOrPairs) {
  const std::string records = fmt::format(
      "{{'prompt': 'Q', 'completion': 'a', 'label': false}}\n{{'prompt': 'Q', 'chosen': 'a', 'rejected': 'b'}}\n"
      "{{'completion': [{}, {}], 'label': 1}}\n{{'prompt': 'Q', 'completion': 'b', 'label': 0}}",
      question, answer_a);
  const SampleSet samples = prepare(std::string(kto) + "dataset_exact_deduplication: true", records).train;
  EXPECT_THAT(documents(samples), ElementsAre("Q|a$", "Q|a$", "Q|b$", "user:Q;assistant:|a;"));
  for (int64_t index = 0; index < samples.size(); ++index) EXPECT_EQ(samples[index].is_undesirable, index % 2 == 0);
  EXPECT_THAT(show_samples(samples, config::DataKind::labelled, nullptr, 1, false),
              HasSubstr("data.jsonl:1, undesirable"));

  const auto fingerprint = [&](const char* label) {
    const std::string record = fmt::format("{{'prompt': 'Q', 'completion': 'a', 'label': {}}}", label);
    return fingerprint_by_file(prepare(kto, record).train).at(0).samples;
  };
  EXPECT_NE(fingerprint("true"), fingerprint("false"));
}

TEST_F(AlignmentData, PromptsAreReadInEveryLayout) {
  for (const auto& [keys, record, expected] : std::vector<Layout>{
           {"", "'prompt': 'QQ'", "QQ|"},
           {"type: chat_template", "'prompt': 'Q'", "user:Q;assistant:|"},
           {"", fmt::format("'prompt': [{}]", question), "user:Q;assistant:|"},
           {"", fmt::format("'messages': [{}, {}]", question, answer_a), "user:Q;assistant:|"},
           {"", fmt::format("'chosen': [{0}, {1}], 'rejected': [{0}, {2}]", question, answer_a, answer_b),
            "user:Q;assistant:|"},
           {"field_prompt: task", "'task': 'QQ'", "QQ|"},
           {"type: {field_instruction: task, format: '{instruction}='}", "'task': 'Q'", "Q=|"},
       }) {
    EXPECT_THAT(documents(prepare(grpo, "{" + record + "}", keys).train), ElementsAre(expected)) << record;
  }
  const std::string cutting = std::string(grpo) + "sequence_len: 2\nexcess_length_strategy: truncate";
  EXPECT_THAT(documents(prepare(cutting, "{'prompt': 'abc'}").train), ElementsAre("bc|"));
}

TEST_F(AlignmentData, APromptKeepsItsRecordThroughTheCacheAndCopies) {
  const std::string records = fmt::format("{{'prompt': 'QQ', 'answer': 1.5}}\n{{'prompt': [{}]}}", question);
  for (int pass = 0; pass < 2; ++pass) {
    const SampleSet cached = prepare(grpo, records).train;
    SampleSet samples;
    for (const int64_t index : {0, 1}) samples.add(cached[index]);
    EXPECT_EQ(samples[0].record, R"({"prompt":"QQ","fields":{"prompt":"QQ","answer":1.5}})");
    EXPECT_EQ(prompt_text(samples[0].record), "QQ");
    EXPECT_EQ(prompt_text(samples[1].record), "Q");
    EXPECT_EQ(text_of(encode_for_scoring(*codec, samples[0].record, "a", {})), "QQa$");
    EXPECT_EQ(text_of(encode_for_scoring(*codec, samples[1].record, "a", {})), "user:Q;assistant:a;");
  }
}

TEST_F(AlignmentData, AStepHasAPromptForEachGroupOfCompletions) {
  std::string records;
  for (int count = 0; count < 5; ++count) records += "{'prompt': 'QQ'}\n";
  const SampleSet prompts = prepare(std::string(grpo) + "global_batch_size: 4\nsample_packing: true", records).train;
  const BatchPlan plan(prompts, config);
  EXPECT_EQ(plan.steps(), 3);
  EXPECT_THAT(plan.sequences_of_step(1), ElementsAre(SizeIs(1), SizeIs(1)));
  config.global_batch_size = 3;
  EXPECT_THAT(testing::input_error([&] { return BatchPlan(prompts, config); }),
              HasSubstr("Set `global_batch_size: 4`"));
}

TEST_F(AlignmentData, ABadRecordIsNamedWithItsField) {
  const auto refusal = [&](const char* settings, const std::string& record, const std::string& keys = "") {
    return testing::input_error([&] { prepare(settings, "\n{" + record + "}", keys); });
  };
  EXPECT_THAT(refusal(dpo, "'prompt': 'Q', 'chosen': 'a'"),
              HasSubstr("data.jsonl:2: the record has no field `rejected`"));
  EXPECT_THAT(refusal(dpo, "'chosen': [], 'rejected': []"), HasSubstr("`chosen` of the record has no message"));
  EXPECT_THAT(refusal(dpo, "'chosen': [{'role': 'user'}], 'rejected': 'b'"),
              HasSubstr("message 1 of `chosen` has no field `content`"));
  EXPECT_THAT(refusal(dpo, "'q': 'Q', 'chosen': 'a', 'rejected': 'b'", "type: chatml.intel"),
              HasSubstr("no field `question`"));
  EXPECT_THAT(refusal(dpo, "'prompt': 'Q', 'chosen': 'a', 'rejected': 'b'", "type: chatml.argilla_chat"),
              HasSubstr("takes whole conversations"));
  EXPECT_THAT(refusal(kto, "'prompt': 'Q', 'completion': 'a'"), HasSubstr("no field `label`"));
  EXPECT_THAT(refusal(kto, "'prompt': 'Q', 'completion': 'a', 'label': 'good'"), HasSubstr("Write true or false"));
  EXPECT_THAT(refusal(grpo, "'text': 'Q'"), HasSubstr("with `field_prompt`"));
}

}  // namespace
}  // namespace drover::data
