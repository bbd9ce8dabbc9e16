#include "model/decoder.h"

#include "layers/routing.h"

namespace drover {
namespace {

std::vector<int32_t> dropout_keys(const MicroBatch& batch, const DropoutSeed& dropout) {
  std::vector<int32_t> keys;
  keys.reserve(batch.ids.size());
  for (size_t document = 0; document < batch.samples.size(); ++document) {
    const RandomStream stream(dropout.seed, "dropout",
                              {static_cast<uint64_t>(dropout.step), static_cast<uint64_t>(batch.samples[document])});
    const int32_t length = batch.document_starts[document + 1] - batch.document_starts[document];
    for (int32_t index = 0; index < length; ++index) keys.push_back(static_cast<int32_t>(stream.bits(index)));
  }
  return keys;
}

}  // namespace

Decoder::Decoder(const ModelShare& share, const ops::Operations& operations, const Store& store, const Ranks& ranks)
    : operations_(operations),
      store_(store),
      ranks_(ranks),
      width_(share.model.width),
      experts_(share.model.experts.count),
      skips_repeats_(share.skips_repeats()) {
  const ModelDescription& model = share.model;
  const ParameterTable& table = share.table;
  units_.push_back(make_embedding(model, table));
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) units_.push_back(make_block(model, table, block));
  if (model.scalar_head) {
    scalar_head_.emplace(model, table);
  } else {
    head_.emplace(model, table);
  }
  if (model.rotary) rotary_ = upload_rotary(*model.rotary);
  if (model.window_rotary) window_rotary_ = upload_rotary(*model.window_rotary);
}

Decoder::Rotary Decoder::upload_rotary(const RotaryDescription& rotary) const {
  std::vector<float> all = rotary.inverse_frequencies;
  all.insert(all.end(), rotary.long_inverse_frequencies.begin(), rotary.long_inverse_frequencies.end());
  return {upload(all).view({-1, std::ssize(rotary.inverse_frequencies)}), rotary.magnitude, rotary.long_from};
}

Turns Decoder::turns_of(const Rotary& rotary, const MicroBatch& batch, const Pass& pass) const {
  at::Tensor frequencies = rotary.frequencies;
  if (rotary.long_from > 0) {
    std::vector<int32_t> is_long;
    for (const int32_t end : batch.document_starts)
      is_long.resize(end, end > 0 && batch.positions[end - 1] >= rotary.long_from ? 1 : 0);
    frequencies = frequencies.index_select(0, upload(is_long).narrow(0, pass.tokens.first, pass.tokens.count));
  }
  const at::Tensor angles = pass.positions.to(at::kFloat).unsqueeze(1).mul(frequencies);
  return {angles.cos().mul_(rotary.magnitude), angles.sin().mul_(rotary.magnitude)};
}

Repeats Decoder::repeats_of(const MicroBatch& batch) const {
  if (!skips_repeats_ || std::ranges::all_of(batch.repeated, std::logical_not())) return {};
  std::vector<int64_t> rows, distinct;
  const std::vector<int32_t>& starts = batch.document_starts;
  for (size_t document = 0; document + 1 < starts.size(); ++document) {
    for (int32_t token = starts[document]; token < starts[document + 1]; ++token) {
      const int32_t index = token - starts[document];
      const bool is_repeated = index < batch.repeated[document];
      rows.push_back(is_repeated ? rows[starts[document - 1] + index] : std::ssize(distinct));
      if (!is_repeated) distinct.push_back(token);
    }
  }
  return {rows, upload(rows), upload(distinct)};
}

Pass Decoder::begin_pass(const MicroBatch& batch, const std::optional<DropoutSeed>& dropout) const {
  const Repeats repeats = dropout ? Repeats() : repeats_of(batch);
  const Range tokens = repeats.rows.empty()
                           ? even_share(std::ssize(batch.ids), ranks_.context.size(), ranks_.context.rank())
                           : Range{0, repeats.distinct.size(0)};
  const auto own = [&](const at::Tensor& all) {
    return repeats.rows.empty() ? all.narrow(0, tokens.first, tokens.count) : all.index_select(0, repeats.distinct);
  };
  Pass pass{operations_,
            store_,
            ranks_,
            batch.document_starts,
            tokens,
            own(upload(batch.ids)).to(at::kLong),
            own(upload(batch.positions)).to(at::kLong)};
  pass.repeats = repeats;
  pass.qat = qat_;
  if (rotary_) pass.turns = turns_of(*rotary_, batch, pass);
  pass.window_turns = window_rotary_ ? turns_of(*window_rotary_, batch, pass) : pass.turns;
  if (dropout) {
    pass.all_dropout_keys = upload(dropout_keys(batch, *dropout));
    pass.dropout_keys = own(pass.all_dropout_keys);
  }
  if (experts_ > 0)
    pass.routing = std::make_shared<Routing>(batch.row_ends, std::ssize(units_) - 1, experts_, pass.ids.device());
  return pass;
}

}  // namespace drover
