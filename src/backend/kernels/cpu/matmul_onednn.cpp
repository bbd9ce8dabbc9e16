// The calls to oneDNN.
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "backend/kernels/cpu/generated_code.h"
#include "backend/kernels/cpu/matmul_paths.h"
#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

using Layout = dnnl::memory::desc;

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    dnnl::set_primitive_cache_capacity(kept_matmul_shapes);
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

dnnl::primitive_attr attributes_of(const MatmulOptions& options) {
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

}  // namespace

// Only for instructions that the packed matmul lacks: with the same ones, oneDNN is slower.
bool uses_onednn() {
  const auto wanted = static_cast<unsigned>(target_multiplies_bf16() ? dnnl::cpu_isa::avx512_core_amx
                                                                     : dnnl::cpu_isa::avx512_core_bf16);
  return target_has_avx512() && (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool try_onednn_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  if (a.stride < a.columns || b.stride < b.columns || out.stride < out.columns) return false;
  const Matrix bias = float_matrix(options.bias, 1, out.columns, out.columns);
  const dnnl::matmul::primitive_desc plan(engine(), layout_of(a, options.transpose_a),
                                          layout_of(b, options.transpose_b), options.bias ? layout_of(bias) : Layout(),
                                          layout_of(out), attributes_of(options), /*allow_empty=*/true);
  if (!plan || std::string_view(plan.impl_info_str()).find("ref") != std::string_view::npos) return false;

  const auto workspace_bytes = static_cast<int64_t>(plan.scratchpad_desc().get_size());
  float scale = options.scale;
  std::unordered_map<int, dnnl::memory> arguments;
  const auto pass = [&](int role, const Layout& layout, void* data) {
    arguments.emplace(role, dnnl::memory(layout, engine(), data));
  };
  pass(DNNL_ARG_SRC, plan.src_desc(), a.data);
  pass(DNNL_ARG_WEIGHTS, plan.weights_desc(), b.data);
  pass(DNNL_ARG_DST, plan.dst_desc(), out.data);
  pass(DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc(), scratch(divide_up(workspace_bytes, sizeof(float))));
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

}  // namespace drover::kernels::cpu
