#include "model/experts/grouped_linear.h"

namespace drover::model {
namespace {

// Given the first expert's parameters, it takes those of all. Its matrices are [experts, outputs, inputs].
class GroupedMatmuls final : public Matmuls {
 public:
  GroupedMatmuls(const ForwardContext& given, const params::ParameterTable& table, const ExpertRows& rows,
                 std::span<const Linear> linears)
      : Matmuls(given), table_(table), rows_(rows), linears_(linears), of_first_(linears.front().parameters()) {}

  at::Tensor weight(const Ids& ids) const override {
    return context.weights.batched(rows_.experts.count,
                                   [&](int64_t expert) { return Matmuls::weight(of_expert(ids, expert)); });
  }

  at::Tensor gradient(const Ids& ids) const override {
    if (!Matmuls::gradient(ids).defined()) return {};
    return context.weights.batched(rows_.experts.count,
                                   [&](int64_t expert) { return Matmuls::gradient(of_expert(ids, expert)); });
  }

  at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, const ops::MatmulOptions& options,
                      Fp8 /*fp8*/) const override {
    return context.ops.grouped_matmul(a, b, rows_.groups, options);
  }

  void add_weight_gradient(const at::Tensor& out_grad, const at::Tensor& x, float scale, const at::Tensor& sums,
                           Fp8 /*fp8*/) const override {
    context.ops.grouped_weight_gradient(out_grad, x, rows_.groups, scale, sums);
  }

  ops::Dropout dropout(params::ParameterId a, const DropoutSite& site) const override {
    std::vector<int32_t> sites(linears_.size());
    for (size_t expert = 0; expert < sites.size(); ++expert)
      sites[expert] = static_cast<int32_t>(DropoutSite(table_[of_expert({a}, expert).front()].name, 0).id);
    return {site.probability, 0,
            context.ops.grouped_dropout_keys(rows_.dropout_keys, rows_.groups, context.upload(sites)), site.first_head,
            site.first_column};
  }

 private:
  Ids of_expert(Ids ids, size_t expert) const {
    const Ids theirs = linears_[expert].parameters();
    for (params::ParameterId& id : ids) id = theirs[std::ranges::find(of_first_, id) - of_first_.begin()];
    return ids;
  }

  const params::ParameterTable& table_;
  const ExpertRows& rows_;
  std::span<const Linear> linears_;
  Ids of_first_;
};

}  // namespace

void GroupedLinear::add(Linear linear) {
  const params::Parameter& matrix = table_[linear.parameters().back()];
  if (const auto ids = linears_.empty() ? params::find_stacked_lora(table_, matrix) : std::nullopt)
    stacked_lora_.emplace(table_, *ids, matrix.expert.value().count);
  linears_.push_back(std::move(linear));
}

bool GroupedLinear::are_alike() const {
  const auto treatment = [&](params::ParameterId id) {
    const params::Parameter& parameter = table_[id];
    const std::string module =
        parameter.is_lora() ? parameter.name.substr(0, parameter.name.rfind(".lora_")) : parameter.module();
    return std::tuple(module.substr(module.rfind('.')), parameter.role, parameter.trainable, parameter.quantisation,
                      parameter.is_shared, parameter.size(), parameter.lora_scale);
  };
  const std::vector<params::ParameterId> of_first = linears_.front().parameters();
  return std::ranges::all_of(linears_, [&](const Linear& linear) {
    return std::ranges::equal(linear.parameters(), of_first, {}, treatment, treatment);
  });
}

template <typename Pass>
at::Tensor GroupedLinear::run(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x,
                              int64_t columns, const Pass& pass) const {
  const std::span<const Linear> own = std::span(linears_).subspan(rows.experts.first, rows.experts.count);
  if (rows.are_alike && own.front().is_used_as_stored(context) && !context.ops.multiplies_in_fp8)
    return pass(own.front(), GroupedMatmuls(context, table_, rows, own), std::identity());

  at::Tensor out = context.empty(x, columns);
  ForwardContext of_expert = context;
  const std::span<const int32_t> ends = context.ops.ends_on_host(rows.groups);
  for (int64_t expert = 0, first = 0; expert < std::ssize(ends); first = ends[expert++]) {
    if (first == ends[expert]) continue;
    const auto part = [&](const at::Tensor& all) { return all.slice(0, first, ends[expert]); };
    if (rows.dropout_keys.defined()) of_expert.dropout_keys = part(rows.dropout_keys);
    part(out).copy_(pass(own[expert], Matmuls(of_expert), part));
  }
  return out;
}

at::Tensor GroupedLinear::forward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x) const {
  at::Tensor out = run(
      context, rows, x, linears_.front().outputs(),
      [&](const Linear& linear, const Matmuls& matmuls, const auto& part) { return linear.forward(matmuls, part(x)); });
  if (stacked_lora_) stacked_lora_->forward(context, rows, x, out);
  return out;
}

at::Tensor GroupedLinear::backward(const ForwardContext& context, const ExpertRows& rows, const at::Tensor& x,
                                   const at::Tensor& out_grad) const {
  at::Tensor x_grad =
      run(context, rows, x, x.size(1), [&](const Linear& linear, const Matmuls& matmuls, const auto& part) {
        return linear.backward(matmuls, part(x), part(out_grad));
      });
  if (stacked_lora_) stacked_lora_->backward(context, rows, x, out_grad, x_grad);
  return x_grad;
}

}  // namespace drover::model
