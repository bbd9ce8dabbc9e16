#include "train/step/completions.h"

#include "base/json.h"

namespace drover::train {
namespace {

// In the order of the data-parallel ranks.
std::vector<engine::Completion> gather_completions(const LoadedModel& model,
                                                   const std::vector<engine::Completion>& own) {
  Json sent = Json::array();
  for (const engine::Completion& completion : own) {
    if (leads_own_completions(model))
      sent.push_back({completion.tokens, completion.is_finished, completion.entropy, completion.given});
  }
  std::vector<engine::Completion> all;
  for (const std::string& text : model.job().world().gather(sent.dump())) {
    for (const Json& entry : Json::parse(text)) all.push_back({entry[0], entry[1], entry[2], entry[3]});
  }
  return all;
}

}  // namespace

Range own_completions(const LoadedModel& model, int64_t count) {
  const comm::Mesh& mesh = model.choices().mesh;
  return even_split(count, mesh.data_ranks(), mesh.data_index(model.shard().at));
}

bool leads_own_completions(const LoadedModel& model) {
  const auto& at = model.shard().at;
  return at.pipeline + at.context + at.tensor == 0;
}

std::vector<engine::Completion> complete(const LoadedModel& model, std::span<const engine::Request> requests,
                                         const Decoding& decoding) {
  const plan::Choices& choices = model.choices();
  const engine::GenerationOptions options{
      .max_new_tokens = decoding.max_new_tokens,
      .sampling = decoding.sampling,
      .stop_tokens = model.source().stop_tokens(),
      .batch_size = decoding.batch_size,
      .prompts_per_pass = std::max<int64_t>(1, choices.micro_batch_size / decoding.group),
      .cached_prompts = plan::cached_prompts(decoding.batch_size, decoding.group),
      .merges_weights = decoding.merges_lora,
      .responder = decoding.responder};
  const Range own = own_completions(model, std::ssize(requests));
  if (choices.fetches_weights()) model.engine().move_all_weights(params::Move::fetch);
  const std::vector<engine::Completion> completions =
      engine::generate(model.engine(), model.shard(), requests.subspan(own.first, own.count), options);
  if (choices.fetches_weights()) model.engine().move_all_weights(params::Move::release);
  return gather_completions(model, completions);
}

std::string text_of(const LoadedModel& model, const engine::Completion& completion, bool skips_special_tokens) {
  const std::span tokens(completion.tokens);
  return model.source().codec()->tokenizer.decode(tokens.first(tokens.size() - (completion.is_finished ? 1 : 0)),
                                                  skips_special_tokens);
}

}  // namespace drover::train
