// The calls to oneDNN.
#include <hwy/detect_compiler_arch.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "kernels/cpu/product_paths.h"
#include "kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

using Layout = dnnl::memory::desc;

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    // oneDNN keeps the code of the shapes it saw last. Token counts seldom repeat, so a few steps' worth is enough.
    dnnl::set_primitive_cache_capacity(256);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

Layout layout_of(const Matrix& matrix, bool transposed = false) {
  using Dims = dnnl::memory::dims;
  const auto type = matrix.element == Element::f32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  if (transposed) return {{matrix.columns, matrix.rows}, type, Dims{1, matrix.stride}};
  return {{matrix.rows, matrix.columns}, type, Dims{matrix.stride, 1}};
}

dnnl::primitive_attr attributes_of(const ProductOptions& options) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (options.scale != 1) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
  if (options.accumulate) {
    dnnl::post_ops steps;
    steps.append_sum();
    attributes.set_post_ops(steps);
  }
  return attributes;
}

void sgemm(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  if (options.bias) {
    dropout_add(float_matrix(options.bias, out.rows, out.columns, 0), options.accumulate ? out : Matrix{}, {}, out);
  }
  const float keep = options.accumulate || options.bias ? 1 : 0;
  const dnnl_status_t status =
      dnnl_sgemm(options.transpose_a ? 'T' : 'N', options.transpose_b ? 'T' : 'N', out.rows, out.columns,
                 options.transpose_a ? a.rows : a.columns, options.scale, static_cast<const float*>(a.data), a.stride,
                 static_cast<const float*>(b.data), b.stride, keep, static_cast<float*>(out.data), out.stride);
  dnnl::error::wrap_c_api(status, "oneDNN could not multiply two matrices");
}

}  // namespace

bool has_fast_bf16() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return target_has_avx512() && (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool try_primitive_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  if (a.stride < a.columns || b.stride < b.columns || out.stride < out.columns) return false;
  const Matrix bias = float_matrix(options.bias, 1, out.columns, out.columns);
  const dnnl::matmul::primitive_desc plan(engine(), layout_of(a, options.transpose_a),
                                          layout_of(b, options.transpose_b), options.bias ? layout_of(bias) : Layout(),
                                          layout_of(out), attributes_of(options), /*allow_empty=*/true);
  if (!plan || std::string_view(plan.impl_info_str()).find("ref") != std::string_view::npos) return false;

  // Apart from the shared scratch, which may hold the operands.
  thread_local Scratch workspace;
  const auto workspace_bytes = static_cast<int64_t>(plan.scratchpad_desc().get_size());
  float scale = options.scale;
  std::unordered_map<int, dnnl::memory> arguments;
  const auto pass = [&](int role, const Layout& layout, void* data) {
    arguments.emplace(role, dnnl::memory(layout, engine(), data));
  };
  pass(DNNL_ARG_SRC, plan.src_desc(), a.data);
  pass(DNNL_ARG_WEIGHTS, plan.weights_desc(), b.data);
  pass(DNNL_ARG_DST, plan.dst_desc(), out.data);
  pass(DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc(), workspace.floats(divide_up(workspace_bytes, sizeof(float))));
  if (options.bias) pass(DNNL_ARG_BIAS, plan.bias_desc(), bias.data);
  if (scale != 1) {
    pass(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, {{1}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::a},
         &scale);
  }
  dnnl::stream stream(engine());
  dnnl::matmul(plan).execute(stream, arguments);
  stream.wait();
  return true;
}

void float_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  // With AVX2, sgemm is up to twice as fast as the primitive on the products of the backward pass.
  const bool prefer_sgemm = HWY_ARCH_X86 && !target_has_avx512();
  if (prefer_sgemm || !try_primitive_product(a, b, out, options)) sgemm(a, b, out, options);
}

}  // namespace drover::kernels::cpu
