#include "engine/generation/decode_pass.h"

#include "base/error.h"

namespace drover::engine {

void DecodePass::add(const DecodedSequence& sequence, int32_t first, int32_t end) {
  const std::vector<data::Image>& images = sequence.request->images;
  int64_t saved = 0;
  for (const data::Image& image : images) saved += image.positions_saved();
  // Only a pass from the start has the images.
  std::vector<int32_t> from_start;
  if (first == 0) {
    from_start = data::positions_among(images, end);
    std::ranges::move(data::images_within(images, {0, end}, std::ssize(batch_.ids)), std::back_inserter(batch_.images));
  }
  for (int32_t position = first; position < end; ++position) {
    batch_.ids.push_back(sequence.token(position));
    batch_.positions.push_back(first == 0 ? from_start[position] : position - static_cast<int32_t>(saved));
    token_slots_.push_back(sequence.past().row(position));
  }
  batch_.document_starts.push_back(static_cast<int32_t>(batch_.ids.size()));
  add_again(sequence);
}

void DecodePass::add_last_token(const DecodedSequence& sequence) {
  add(sequence, sequence.length() - 1, sequence.length());
  past_.push_back(sequence.past());
}

void DecodePass::add_known_token(const DecodedSequence& sequence, int32_t position) {
  add(sequence, position, position + 1);
  past_.emplace_back(sequence.past()).own = position + 1 - sequence.prompt_length();
  samples_ = false;
}

void DecodePass::add_again(const DecodedSequence& sequence) {
  sequences_.push_back(sequence);
  documents_.push_back(documents() - 1);
}

// All tables go in one copy.
void DecodePass::upload() {
  std::vector<int64_t> all(batch_.positions.begin(), batch_.positions.end());
  all.insert(all.end(), token_slots_.begin(), token_slots_.end());
  const int64_t tokens = std::ssize(batch_.ids), count = std::ssize(sequences_);
  const auto add_table = [&](const auto& of_sequence) {
    for (int64_t index = 0; index < count; ++index)
      all.push_back(static_cast<int64_t>(of_sequence(sequences_[index], documents_[index])));
  };
  add_table([](const DecodedSequence& it, int64_t) { return it.completion->tokens.size(); });
  add_table([](const DecodedSequence& it, int64_t) { return it.request->random.key(); });
  add_table([](const DecodedSequence& it, int64_t) { return it.index; });
  add_table([](const DecodedSequence& it, int64_t) { return it.slot; });
  add_table([](const DecodedSequence&, int64_t document) { return document; });
  add_table([&](const DecodedSequence&, int64_t document) { return batch_.document_starts[document + 1] - 1; });
  const at::Tensor uploaded = decoder_.upload(all);
  const std::vector<at::Tensor> tables =
      uploaded.split_with_sizes({tokens, tokens, count, count, count, count, count, count});
  counters_ = uploaded.narrow(0, 0, 2 * tokens + count);
  step_ = {.token_slots = tables[1],
           .token_slots_used = std::ranges::max(token_slots_) + 1,
           .past = past_.empty() ? ops::CachedKeys() : ops::CachedKeys(past_, uploaded.device()),
           .sequence_slots = tables[5],
           .documents = tables[6],
           .positions = tables[0]};
  draws_ = {tables[3], tables[2], uploaded.new_empty({count}, at::kInt), uploaded.new_empty({count}, at::kDouble)};
  requests_ = tables[4];
  last_rows_ = tables[7];
}

void DecodePass::advance() {
  for (size_t index = 0; index < sequences_.size(); ++index) {
    batch_.ids[index] = sequences_[index].completion->tokens.back();
    ++batch_.positions[index];
  }
  counters_.add_(1);
  step_.past.add_own_key();
  ++step_.token_slots_used;
}

void DecodePass::run(const Engine& engine, const Schedule& schedule, model::DecodeCache& cache) {
  counters_.defined() ? advance() : upload();
  cache.begin(step_);
  tokens_.resize(sequences_.size());
  engine.run(schedule, {&batch_, 1}, std::nullopt, *this, &cache);
  if (!samples_) return;
  tokens_ = decoder_.ranks().pipeline.gather(tokens_).back();
  for (size_t index = 0; index < sequences_.size(); ++index) {
    if (tokens_[index] < 0)
      throw RunError("The model gives logits that are not finite, so its weights are probably damaged.");
    Completion& completion = *sequences_[index].completion;
    const data::TokenId token = completion.tokens.emplace_back(static_cast<data::TokenId>(tokens_[index]));
    completion.is_finished = std::ranges::count(options_.stop_tokens, token) > 0;
    if (options_.on_token && !completion.is_finished) options_.on_token(token);
  }
}

at::Tensor DecodePass::add_loss(const model::ForwardContext& context, const data::MicroBatch& /*batch*/,
                                const at::Tensor& x, bool /*with_gradient*/) {
  if (sequences_.empty() || !samples_) return {};
  const ops::Operations& ops = context.ops;
  ops.sample(decoder_.head().logits(context, past_.empty() ? ops.gather_rows(x, last_rows_) : x), options_.sampling,
             draws_);
  if (options_.sampling.temperature > 0) ops.scatter_add_rows(draws_.entropies, requests_, entropies_);
  std::ranges::copy(ops::download<int32_t>(draws_.tokens), tokens_.begin());
  return {};
}

}  // namespace drover::engine
