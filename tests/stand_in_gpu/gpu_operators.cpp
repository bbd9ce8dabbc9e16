#include "gpu_operators.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "ops/operations.h"

namespace drover::stand_in {
namespace {

using Results = std::vector<c10::IValue>;

class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, const torch::jit::Stack& stack)
      : schema_(schema), values_(torch::jit::last(stack, schema.arguments().size())) {}

  const c10::IValue& operator[](const char* name) const { return values_[schema_.argumentIndexWithName(name).value()]; }
  at::Tensor tensor(const char* name) const { return (*this)[name].toTensor(); }
  int64_t number(const char* name, int64_t unset) const {
    return (*this)[name].isNone() ? unset : (*this)[name].toInt();
  }

 private:
  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> values_;
};

// [tokens, heads x size], from [..., heads, size].
at::Tensor flat(const at::Tensor& x) { return x.reshape({-1, x.size(-2) * x.size(-1)}).contiguous(); }

struct Problem {
  Problem(const Arguments& given, bool is_flash) : query(given.tensor("query")), key(given.tensor("key")) {
    const char* const lacking = std::getenv("STAND_IN_LACKS");
    TORCH_CHECK(lacking == nullptr ||
                    std::string_view(lacking).find(is_flash ? "flash" : "efficient") == std::string_view::npos,
                "not built");
    TORCH_CHECK(query.dim() == (is_flash ? 3 : 4) && query.stride(-1) == 1 && given["dropout_p"].toDouble() == 0);
    int64_t window = 0;
    if (is_flash) {
      TORCH_CHECK(query.scalar_type() != at::kFloat && query.size(-1) % 8 == 0 && given["is_causal"].toBool());
      const at::Tensor ends = given.tensor("cum_seq_q");
      starts.assign(ends.data_ptr<int32_t>(), ends.data_ptr<int32_t>() + ends.numel());
      TORCH_CHECK(ends.diff().max().item<int64_t>() <= given.number("max_q", 0));
      window = given.number("window_size_left", -1) + 1;
    } else {
      TORCH_CHECK(query.sizes() == key.sizes() && query.size(0) == 1 && given.number("custom_mask_type", 0) == 1);
      starts = {0, static_cast<int32_t>(query.size(1))};
      window = given.number("window_size", 0);
    }
    attention = {flat(query),
                 flat(key),
                 flat(given.tensor("value")),
                 query.size(-1),
                 static_cast<float>(given["scale"].toDouble()),
                 window,
                 starts};
  }

  at::Tensor query, key;
  std::vector<int32_t> starts;
  ops::Attention attention;
};

Results attend(const Arguments& given, bool is_flash) {
  const Problem problem(given, is_flash);
  const at::Tensor& q = problem.attention.q;
  const at::Tensor out = q.new_empty(q.sizes()), sums = q.new_empty({q.size(0), problem.query.size(-2)}, at::kFloat),
                   none = q.new_empty({0});
  ops::Operations().attention_forward(problem.attention, out, sums);
  if (is_flash) return {out.view(problem.query.sizes()), sums.t().contiguous(), none, none, none};
  return {out.view(problem.query.sizes()),
          at::constant_pad_nd(sums.t(), {0, -q.size(0) & 31}, INFINITY).unsqueeze(0),
          none,
          none,
          q.size(0),
          q.size(0)};
}

Results derive(const Arguments& given, bool is_flash) {
  const Problem problem(given, is_flash);
  const ops::Attention& attention = problem.attention;
  const at::Tensor sums = given.tensor("logsumexp");
  const int64_t tokens = attention.q.size(0);
  TORCH_CHECK(sums.is_contiguous() && sums.size(-1) == (is_flash ? tokens : tokens + (-tokens & 31)));
  const ops::QueryKeyValue gradients{attention.q.clone(), attention.k.clone(), attention.v.clone()};
  ops::Operations().attention_backward(attention, flat(given.tensor("out")),
                                       (is_flash ? sums : sums[0]).narrow(1, 0, tokens).t().contiguous(),
                                       flat(given.tensor(is_flash ? "grad_out" : "grad_out_")), gradients);
  Results results = {gradients.q.view(problem.query.sizes()), gradients.k.view(problem.key.sizes()),
                     gradients.v.view(problem.key.sizes())};
  if (!is_flash) results.emplace_back(at::Tensor());
  return results;
}

at::Tensor wide(const at::Tensor& x) { return x.to(at::kFloat); }

Results multiply_into_fp32(const Arguments& given) {
  const at::Tensor out = given.tensor("out"), a = given.tensor("mat1"), b = given.tensor("mat2");
  TORCH_CHECK(out.scalar_type() == at::kFloat && a.scalar_type() == b.scalar_type() &&
              out.is_same(given.tensor("self")));
  return {out.addmm_(wide(a), wide(b), given["beta"].toScalar(), given["alpha"].toScalar())};
}

Results multiply_scaled(const Arguments& given) {
  const at::Tensor a = given.tensor("self"), b = given.tensor("mat2");
  TORCH_CHECK(a.is_contiguous() && b.t().is_contiguous() && a.size(1) % 16 == 0 && b.size(1) % 16 == 0 &&
              b.scalar_type() == at::kFloat8_e4m3fn);
  return {wide(a)
              .mm(wide(b))
              .mul_(given.tensor("scale_a"))
              .mul_(given.tensor("scale_b"))
              .to(given["out_dtype"].toScalarType())};
}

Results multiply_groups(const Arguments& given) {
  const at::Tensor a = given.tensor("self"), b = given.tensor("mat2"), ends = given.tensor("offs");
  TORCH_CHECK(a.scalar_type() == at::kBFloat16 && ends.numel() == b.size(0) && a.stride(0) % 8 == 0 &&
              b.stride(0) % 8 == 0 && b.stride(1) * b.stride(2) % 8 == 0);
  std::vector<at::Tensor> parts;
  for (int64_t first = 0; const int32_t end : std::span(ends.data_ptr<int32_t>(), ends.numel()))
    parts.push_back(wide(a.slice(0, std::exchange(first, end), end)).mm(wide(b[std::ssize(parts)])));
  return {at::cat(parts).to(at::kBFloat16)};
}

}  // namespace

bool run_gpu_operator(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Arguments given(schema, stack);
  const std::string& name = schema.name();
  Results results;
  if (name.ends_with("_attention_forward")) results = attend(given, name.starts_with("aten::_flash"));
  if (name.ends_with("_attention_backward")) results = derive(given, name.starts_with("aten::_flash"));
  if (name == "aten::addmm" && schema.overload_name() == "dtype_out") results = multiply_into_fp32(given);
  if (name == "aten::_scaled_mm") results = multiply_scaled(given);
  if (name == "aten::_grouped_mm") results = multiply_groups(given);
  if (results.empty()) return false;
  torch::jit::drop(stack, schema.arguments().size());
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

}  // namespace drover::stand_in
