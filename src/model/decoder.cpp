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
      head_(share.model, share.table) {
  const ModelDescription& model = share.model;
  const ParameterTable& table = share.table;
  units_.push_back(make_embedding(model, table));
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) units_.push_back(make_block(model, table, block));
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

Pass Decoder::begin_pass(const MicroBatch& batch, const std::optional<DropoutSeed>& dropout) const {
  const Range tokens = even_share(std::ssize(batch.ids), ranks_.context.size(), ranks_.context.rank());
  const auto own = [&](const at::Tensor& all) { return all.narrow(0, tokens.first, tokens.count); };
  Pass pass{operations_,
            store_,
            ranks_,
            batch.document_starts,
            tokens,
            own(upload(batch.ids)).to(at::kLong),
            own(upload(batch.positions)).to(at::kLong)};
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
