// Finds the stored tensors of each encoded matrix, and checks that they fit together.
#include "checkpoint/files/encoded_tensors.h"

#include <fmt/format.h>

#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/files/tensor_io.h"

namespace drover::checkpoint {
namespace {

using kernels::Quantisation;

constexpr std::string_view bnb_state = ".quant_state.bitsandbytes__nf4";

// What follows a matrix's name in a tensor that shows its format. The first that is there decides.
constexpr std::pair<std::string_view, Quantisation> markers[] = {{"_blocks", Quantisation::mxfp4},
                                                                 {"_scale_2", Quantisation::nvfp4},
                                                                 {".weight_global_scale", Quantisation::nvfp4},
                                                                 {"_scale_inv", Quantisation::fp8},
                                                                 {".weight_scale", Quantisation::fp8},
                                                                 {bnb_state, Quantisation::bnb_nf4}};

int64_t elements_of(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// Takes one matrix's tensors out of all.
class Joiner {
 public:
  Joiner(StoredTensors& tensors, std::string name) : tensors_(tensors), name_(std::move(name)) {}

  StoredTensor join(Quantisation kind) {
    encoded_.kind = kind;
    std::vector<int64_t> shape = kind == Quantisation::mxfp4   ? mxfp4()
                                 : kind == Quantisation::nvfp4 ? nvfp4()
                                 : kind == Quantisation::fp8   ? fp8()
                                                               : nf4();
    encoded_.columns = shape.back();
    encoded_.rows = elements_of(shape) / shape.back();
    if (kind == Quantisation::mxfp4 && shape.size() == 3)
      std::swap(shape[1], shape[2]);  // As gpt-oss has them decoded.
    const std::string module = name_.substr(0, name_.rfind('.'));
    for (const char* unused : {".input_scale", ".input_global_scale", ".activation_scale", ".k_scale", ".v_scale"})
      tensors_.erase(module + unused);
    tensors_.erase(name_ + "_activation_scale");
    return {.file = encoded_.codes.file,
            .type_name = "BF16",
            .type = FloatType::bfloat16,
            .shape = shape,
            .bytes = 2 * static_cast<uint64_t>(elements_of(shape)),
            .encoded = std::make_shared<EncodedTensor>(encoded_)};
  }

 private:
  bool has(std::string_view ending) const { return tensors_.contains(name_ + std::string(ending)); }

  void require(bool holds, std::string_view problem) const {
    if (holds) return;
    throw InputError({file_}, fmt::format("the quantised `{}` {}", name_, problem),
                     "Download the model again, or use its unquantised release");
  }

  // `type` is that of one-byte elements, or empty for floats.
  StoredTensor take(std::string_view ending, std::string_view type) {
    const std::string name = name_ + std::string(ending);
    require(has(ending), fmt::format("lacks `{}`", name));
    StoredTensor tensor = std::move(tensors_.extract(name).mapped());
    file_ = tensor.file->path().string();
    require(type.empty() ? tensor.type.has_value() : tensor.type_name == type,
            fmt::format("has `{}` in {}", name, tensor.type_name));
    double count = 1;
    for (const int64_t size : tensor.shape) count *= static_cast<double>(size);
    require(count > 0 && (tensor.type || count == static_cast<double>(tensor.bytes)),
            fmt::format("has `{}` in a shape that does not fit its bytes", name));
    return tensor;
  }

  float take_number(std::string_view ending) {
    StoredTensor tensor = take(ending, "");
    require(elements_of(tensor.shape) == 1, "has several global scales");
    tensor.shape = {1};
    return read_rows(tensor, 0, 1).item<float>();
  }

  std::vector<int64_t> with_block_scales(int64_t block) const {
    std::vector<int64_t> shape = encoded_.scales.shape;
    require(shape.size() >= 2 && encoded_.codes.bytes == encoded_.scales.bytes * block / 2,
            "has scales that do not fit its codes");
    shape.back() *= block;
    return shape;
  }

  std::vector<int64_t> mxfp4() {
    encoded_.scales = take("_scales", "U8");
    encoded_.codes = take("_blocks", "U8");
    return with_block_scales(32);
  }

  // As ModelOpt writes it, or as compressed-tensors does.
  std::vector<int64_t> nvfp4() {
    encoded_.factor = has("_scale_2") ? take_number("_scale_2") : 1 / take_number("_global_scale");
    encoded_.scales = take("_scale", "F8_E4M3");
    encoded_.codes = take(has("_packed") ? "_packed" : "", "U8");
    return with_block_scales(16);
  }

  // A scale is for a whole side, for one row, or for 128 of them.
  std::vector<int64_t> fp8() {
    encoded_.scales = take(has("_scale_inv") ? "_scale_inv" : "_scale", "");
    encoded_.codes = take("", "F8_E4M3");
    const std::vector<int64_t>& shape = encoded_.codes.shape;
    require(shape.size() == 2 || shape.size() == 3, "is not a matrix");
    std::vector<int64_t>& scales = encoded_.scales.shape;
    if (scales.size() < shape.size()) scales.resize(shape.size(), 1);
    const auto tile = [&](int64_t from_end) {
      const int64_t size = shape.end()[-from_end], count = scales.end()[-from_end];
      const int64_t side = count == 1 ? size : count == size && from_end == 2 ? 1 : 128;
      require(count == divide_rounding_up(size, side), "has scales for blocks other than 128 by 128");
      return side;
    };
    require(scales.size() == shape.size() && (shape.size() == 2 || scales[0] == shape[0]),
            "has scales that do not fit its codes");
    encoded_.matrix_rows = shape.end()[-2];
    encoded_.tile_rows = tile(2);
    encoded_.tile_columns = tile(1);
    return shape;
  }

  std::vector<int64_t> nf4() {
    const StoredTensor stored_state = take(bnb_state, "U8");
    std::string text(std::min<uint64_t>(stored_state.bytes, 4096), 0);
    stored_state.file->read(stored_state.offset, text.data(), text.size());
    const Json state = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const auto is_size = [](const Json& value) { return value.is_number_unsigned() && value > 0 && value < (1 << 30); };
    const Json shape = state.is_object() ? state.value("shape", Json()) : Json();
    require(shape.is_array() && shape.size() == 2 && std::ranges::all_of(shape, is_size), "has a damaged state");
    require(state.value("blocksize", Json()) == kernels::nf4_block, "has blocks of other than 64 weights");
    const int64_t count = shape[0].get<int64_t>() * shape[1].get<int64_t>(),
                  blocks = divide_rounding_up(count, kernels::nf4_block);
    take(".quant_map", "");
    if (has(".nested_absmax")) {
      require(is_size(state.value("nested_blocksize", Json())) && state.value("nested_offset", Json()).is_number(),
              "has a damaged state");
      encoded_.nested = {take(".nested_quant_map", ""), take(".nested_absmax", ""), state["nested_blocksize"],
                         state["nested_offset"]};
      require(
          elements_of(encoded_.nested->values.shape) == 256 &&
              elements_of(encoded_.nested->group_scales.shape) == divide_rounding_up(blocks, encoded_.nested->group),
          "has scales that do not fit its codes");
    }
    encoded_.scales = take(".absmax", encoded_.nested ? "U8" : "");
    // The codes may be stored under the name of any type.
    encoded_.codes = take("", has("") && tensors_.at(name_).type ? "" : "U8");
    require(elements_of(encoded_.scales.shape) == blocks && std::cmp_equal(encoded_.codes.bytes, (count + 1) / 2),
            "has scales that do not fit its codes");
    return shape;
  }

  StoredTensors& tensors_;
  std::string name_;
  std::string file_;
  EncodedTensor encoded_;
};

}  // namespace

std::map<std::string, Quantisation> encoded_formats(const std::set<std::string>& names) {
  std::map<std::string, Quantisation> formats;
  for (const auto& [marker, kind] : markers) {
    const size_t ending = marker.size() - (marker.starts_with(".weight") ? std::string_view(".weight").size() : 0);
    for (const std::string& name : names) {
      if (name.ends_with(marker)) formats.emplace(name.substr(0, name.size() - ending), kind);
    }
  }
  return formats;
}

void join_encoded_tensors(StoredTensors& tensors) {
  const auto names = std::views::keys(tensors);
  for (const auto& [name, kind] : encoded_formats({names.begin(), names.end()})) {
    StoredTensor joined = Joiner(tensors, name).join(kind);
    tensors[name] = std::move(joined);
  }
}

}  // namespace drover::checkpoint
