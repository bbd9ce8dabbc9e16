#include "gpu_operators.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <thread>

#include "backend/ops/operations.h"
#include "tensors.h"

namespace drover::mock {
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

// The kernels load 16 bytes at a time.
void require_alignment(const at::Tensor& x) {
  TORCH_CHECK(x.storage_offset() * x.element_size() % 16 == 0, "the data is not aligned to 16 bytes");
  for (int64_t dimension = 0; dimension < x.dim(); ++dimension) {
    TORCH_CHECK(x.size(dimension) == 1 || x.stride(dimension) == 1 || x.stride(dimension) * x.element_size() % 16 == 0,
                "the strides ", x.strides(), " are not multiples of 16 bytes");
  }
}

void raise_fault() {
  const char* const fault = std::getenv("MOCK_FAULTS");
  if (fault == nullptr) return;
  TORCH_CHECK_WITH(OutOfMemoryError, fault != std::string_view("memory"), "The mock is out of memory");
  constexpr int illegal_address = 700;
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, illegal_address, "an illegal memory access");
}

// What FlashAttention's backward pass allocates beside its results: the keys' and values' gradients for each query
// head, and fp32 sums with 128 further rows for each document.
int64_t flash_workspace(const at::Tensor& query, const at::Tensor& key, int64_t documents) {
  const int64_t size = query.size(-1), padded_size = size > 192 ? 256 : (size + 31) / 32 * 32;
  const int64_t expanded = query.size(1) != key.size(1) ? 2 * static_cast<int64_t>(query.nbytes()) : 0;
  return expanded + 4 * (query.size(0) + 128 * documents) * query.size(1) * (padded_size + 1);
}

void delay_if_cudnn_is(const char* speed) {
  const char* const given = std::getenv("MOCK_CUDNN");
  if (given != nullptr && given == std::string_view(speed)) std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

struct Problem {
  Problem(const Arguments& given, bool is_flash) : query(given.tensor("query")), key(given.tensor("key")) {
    TORCH_CHECK(!lacks(is_flash ? "flash" : "efficient"), "not built");
    if (is_flash) raise_fault();
    delay_if_cudnn_is("faster");
    TORCH_CHECK(query.dim() == (is_flash ? 3 : 4) && given["dropout_p"].toDouble() == 0);
    for (const at::Tensor& operand : {query, key, given.tensor("value")}) {
      TORCH_CHECK(operand.stride(-1) == 1 && operand.scalar_type() == query.scalar_type());
      TORCH_CHECK(operand.size(-1) * operand.element_size() % 16 == 0, "no kernel has heads of ", operand.size(-1));
      require_alignment(operand);
    }
    int64_t window = 0;
    if (is_flash) {
      TORCH_CHECK(query.scalar_type() != at::kFloat && query.size(-1) <= 256);
      TORCH_CHECK(query.size(1) % key.size(1) == 0 && given.tensor("cum_seq_q").scalar_type() == at::kInt);
      const at::Tensor ends = given.tensor("cum_seq_q");
      starts.assign(ends.data_ptr<int32_t>(), ends.data_ptr<int32_t>() + ends.numel());
      TORCH_CHECK(ends.diff().max().item<int64_t>() <= given.number("max_q", 0));
      window = given.number("window_size_left", -1) + 1;
    } else {
      TORCH_CHECK(query.sizes() == key.sizes() && query.size(0) == 1 && given.number("custom_mask_type", 0) <= 1);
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
    const bool is_causal = is_flash ? given["is_causal"].toBool() : given.number("custom_mask_type", 0) == 1;
    TORCH_CHECK(is_causal || window == 0);
    attention.lookahead.is_everywhere = !is_causal;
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
  if (is_flash) {
    take_workspace(flash_workspace(problem.query, problem.key, std::ssize(problem.starts) - 1) +
                   static_cast<int64_t>(problem.query.nbytes() + 2 * problem.key.nbytes()));
  }
  Results results = {gradients.q.view(problem.query.sizes()), gradients.k.view(problem.key.sizes()),
                     gradients.v.view(problem.key.sizes())};
  if (!is_flash) results.emplace_back(at::Tensor());
  return results;
}

// Its tensors are [documents, heads, tokens, size].
Results attend_with_cudnn(const Arguments& given, bool is_backward) {
  delay_if_cudnn_is("slower");
  const at::Tensor query = given.tensor("query");
  const int64_t documents = query.size(0), length = query.size(2), size = query.size(3);
  TORCH_CHECK(query.element_size() == 2 && given["is_causal"].toBool() && given["dropout_p"].toDouble() == 0);
  const auto matrix = [&](const char* name) { return flat(given.tensor(name).transpose(1, 2)); };
  const auto batched = [&](const at::Tensor& x, int64_t width) {
    return x.view({documents, length, -1, width}).transpose(1, 2);
  };
  for (const char* name : {"query", "key", "value"}) require_alignment(given.tensor(name));
  std::vector<int32_t> starts;
  for (int64_t document = 0; document <= documents; ++document)
    starts.push_back(static_cast<int32_t>(document * length));
  const ops::Attention attention{
      matrix("query"), matrix("key"), matrix("value"), size, static_cast<float>(given["scale"].toDouble()), 0, starts};
  if (is_backward) {
    TORCH_CHECK(given.tensor("logsumexp").is_contiguous() &&
                given.tensor("grad_out").strides() == given.tensor("out").strides());
    const ops::QueryKeyValue gradients{attention.q.clone(), attention.k.clone(), attention.v.clone()};
    ops::Operations().attention_backward(attention, matrix("out"), matrix("logsumexp"), matrix("grad_out"), gradients);
    return {batched(gradients.q, size), batched(gradients.k, size), batched(gradients.v, size)};
  }
  const at::Tensor out = attention.q.clone(), sums = out.new_empty({out.size(0), query.size(1)}, at::kFloat),
                   none = out.new_empty({0});
  ops::Operations().attention_forward(attention, out, sums);
  return {batched(out, size), batched(sums, 1).contiguous(), none, none, length, length, none, none, none};
}

at::Tensor wide(const at::Tensor& x) { return x.to(at::kFloat); }

Results multiply_into_fp32(const Arguments& given, bool is_batched) {
  const at::Tensor out = given.tensor("out"), a = given.tensor(is_batched ? "batch1" : "mat1"),
                   b = given.tensor(is_batched ? "batch2" : "mat2");
  TORCH_CHECK(out.scalar_type() == at::kFloat && a.scalar_type() == b.scalar_type() && a.element_size() == 2 &&
              out.is_same(given.tensor("self")));
  const at::Scalar beta = given["beta"].toScalar(), alpha = given["alpha"].toScalar();
  return {is_batched ? out.baddbmm_(wide(a), wide(b), beta, alpha) : out.addmm_(wide(a), wide(b), beta, alpha)};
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
  TORCH_CHECK(a.scalar_type() == at::kBFloat16 && b.scalar_type() == at::kBFloat16 && ends.scalar_type() == at::kInt);
  TORCH_CHECK(ends.numel() < 1024 && (b.stride(-1) == 1 || b.stride(-2) == 1));
  require_alignment(a);
  require_alignment(b);
  std::vector<at::Tensor> parts;
  if (b.dim() == 2) {
    // The groups divide the depth. If that ran along memory, their sizes would have to be aligned too.
    TORCH_CHECK(a.stride(0) == 1 && b.stride(1) == 1);
    for (int64_t first = 0; const int32_t end : std::span(ends.data_ptr<int32_t>(), ends.numel())) {
      parts.push_back(wide(a.slice(1, first, end)).mm(wide(b.slice(0, first, end))));
      first = end;
    }
    return {at::stack(parts).to(at::kBFloat16)};
  }
  TORCH_CHECK(ends.numel() == b.size(0) && a.stride(1) == 1);
  for (int64_t first = 0; const int32_t end : std::span(ends.data_ptr<int32_t>(), ends.numel()))
    parts.push_back(wide(a.slice(0, std::exchange(first, end), end)).mm(wide(b[std::ssize(parts)])));
  // Rows after the last group are left as they were allocated.
  parts.push_back(parts.front().new_full({a.size(0) - ends[-1].item<int32_t>(), b.size(2)}, NAN));
  return {at::cat(parts).to(at::kBFloat16)};
}

}  // namespace

bool run_gpu_operator(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Arguments given(schema, stack);
  const std::string& name = schema.name();
  Results results;
  if (name.starts_with("aten::_scaled_dot_product_cudnn"))
    results = attend_with_cudnn(given, name.ends_with("_backward"));
  else if (name.ends_with("_attention_forward"))
    results = attend(given, name.starts_with("aten::_flash"));
  else if (name.ends_with("_attention_backward"))
    results = derive(given, name.starts_with("aten::_flash"));
  if (schema.overload_name() == "dtype_out" && name.ends_with("mm"))
    results = multiply_into_fp32(given, name == "aten::baddbmm");
  if (name == "aten::_scaled_mm") results = multiply_scaled(given);
  if (name == "aten::_scaled_mm" && schema.overload_name() == "out")
    results = {given.tensor("out").copy_(results[0].toTensor())};
  if (name == "aten::_grouped_mm") results = multiply_groups(given);
  if (results.empty()) return false;
  torch::jit::drop(stack, schema.arguments().size());
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

}  // namespace drover::mock
