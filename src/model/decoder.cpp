#include "model/decoder.h"

#include <ATen/ops/empty.h>

#include <cstring>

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
      head_(share.model, share.table) {
  const ModelDescription& model = share.model;
  const ParameterTable& table = share.table;
  units_.push_back(make_embedding(model, table));
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) units_.push_back(make_block(model, table, block));
  if (model.rotary) {
    inverse_frequencies_ = upload(model.rotary->inverse_frequencies);
    rotary_magnitude_ = model.rotary->magnitude;
  }
}

at::Tensor Decoder::upload(const void* data, int64_t count, at::ScalarType type) const {
  const at::Tensor host = at::empty({count}, type);
  if (count > 0) std::memcpy(host.data_ptr(), data, host.nbytes());
  return host.to(store_.compute_options().device());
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
  if (inverse_frequencies_.defined()) {
    const at::Tensor angles = pass.positions.to(at::kFloat).outer(inverse_frequencies_);
    pass.cos = angles.cos().mul_(rotary_magnitude_);
    pass.sin = angles.sin().mul_(rotary_magnitude_);
  }
  if (dropout) {
    pass.all_dropout_keys = upload(dropout_keys(batch, *dropout));
    pass.dropout_keys = own(pass.all_dropout_keys);
  }
  return pass;
}

}  // namespace drover
