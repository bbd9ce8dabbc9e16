#include "checkpoint/initial_weights.h"

#include <ATen/ops/empty.h>

#include "base/error.h"
#include "base/random.h"
#include "checkpoint/tensor_io.h"

namespace drover {

InitialWeights::InitialWeights(const ModelDescription& model, const ParameterTable& table, WeightSources sources,
                               uint64_t seed)
    : table_(table), sources_(std::move(sources)), seed_(seed), padding_token_(model.padding_token) {
  for (const auto& [embedding, head] : sources_.tied_copies) {
    if (read_tensor(embedding).equal(read_tensor(head))) continue;
    throw InputError({head.file->path().string()},
                     "`lm_head.weight` differs from the embedding, though `tie_word_embeddings` says they are one",
                     "Set `overrides_of_model_config: {tie_word_embeddings: false}`");
  }
}

at::Tensor InitialWeights::draw(const Parameter& parameter) const {
  const Initialiser::Kind kind = parameter.initialiser.kind;
  const float value = parameter.initialiser.value;
  at::Tensor tensor = at::empty(parameter.shape, at::kFloat);
  if (kind == Initialiser::Kind::constant) return tensor.fill_(value);

  const RandomStream stream(seed_, parameter.name);
  float* const elements = tensor.data_ptr<float>();
  const int64_t count = parameter.size();
#pragma omp parallel for
  for (int64_t index = 0; index < count; ++index) {
    const double unit = kind == Initialiser::Kind::normal ? stream.normal(index) : 2 * stream.uniform(index) - 1;
    elements[index] = static_cast<float>(value * unit);
  }
  if (parameter.role == Role::token_embedding && padding_token_) tensor.select(0, *padding_token_).zero_();
  return tensor;
}

at::Tensor InitialWeights::read(ParameterId id) const {
  const Parameter& parameter = table_[id];
  if (!sources_.tensors[id]) return draw(parameter);
  at::Tensor stored = read_tensor(*sources_.tensors[id]);
  if (parameter.transposed_in_files) return stored.t();
  if (stored.size(0) == parameter.shape[0]) return stored;

  at::Tensor grown = stored.new_empty(parameter.shape);
  grown.slice(0, 0, stored.size(0)).copy_(stored);
  grown.slice(0, stored.size(0)).copy_(stored.mean(0, true, at::kFloat));
  return grown;
}

at::Tensor InitialWeights::read_merged(ParameterId id) const {
  const std::string module = table_[id].module();
  const auto a = table_.find(lora_a_name(module));
  if (!a || !table_[id].is_block_linear()) return read(id);
  const at::Tensor b = read(table_.at(lora_b_name(module))).to(at::kFloat);
  return read(id).to(at::kFloat).addmm(b, read(*a).to(at::kFloat), 1, table_.lora().scale);
}

}  // namespace drover
