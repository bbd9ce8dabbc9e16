// Usage: decode MODEL SEQUENCES PROMPT_TOKENS NEW_TOKENS
// Prints the tokens per second of greedy decoding in bf16, without the time that reading the prompts takes. Each
// sequence has its own prompt, and none stops early.
#include <cstdio>

#include "base/progress.h"
#include "engine/generation/generator.h"
#include "train/step/loaded_model.h"

int main(int count, char** words) try {
  using namespace drover;
  if (count != 5) throw std::invalid_argument("Usage: decode MODEL SEQUENCES PROMPT_TOKENS NEW_TOKENS");
  const int64_t sequences = std::stoll(words[2]), prompt_tokens = std::stoll(words[3]),
                new_tokens = std::stoll(words[4]);
  config::Config config;
  config.base_model = words[1];
  config.bf16 = config::Toggle::on;
  checkpoint::ModelSource source(config);
  const comm::Job alone;
  train::LoadedModel model(source, alone, train::LoadedModel::Use::inference);
  model.load();

  const RandomStream random(0, "prompts");
  std::vector<data::TokenId> ids(sequences * prompt_tokens);
  for (size_t index = 0; index < ids.size(); ++index)
    ids[index] = static_cast<data::TokenId>(random.bits(index) % source.spec().vocab_size);
  std::vector<engine::Request> requests;
  for (int64_t index = 0; index < sequences; ++index)
    requests.push_back({std::span(ids).subspan(index * prompt_tokens, prompt_tokens), random});

  // The prompts give each sequence a first token, which starts the clock.
  int64_t tokens = 0;
  Stopwatch clock;
  const auto on_token = [&](data::TokenId) {
    if (++tokens == sequences) clock = {};
  };
  for (int run = 0; run < 2; ++run) {  // The first one touches the cache's pages.
    tokens = 0;
    engine::generate(model.engine(), model.shard(), requests,
                     {.max_new_tokens = new_tokens + 1,
                      .batch_size = sequences,
                      .prompts_per_pass = sequences,
                      .cached_prompts = sequences,
                      .on_token = on_token});
  }
  std::printf("%.1f\n", static_cast<double>(tokens - sequences) / clock.seconds());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
