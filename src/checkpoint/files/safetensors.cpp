#include "checkpoint/files/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <sstream>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json.h"

namespace drover::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr const char* kept_types_key = "drover.keeps_type";  // Names, each on a line.
constexpr uint64_t longest_header = 100'000'000;

struct TypeNames {
  const char* stored;
  const char* torch;
  int64_t bytes;
};
// In the order of FloatType.
constexpr std::array<TypeNames, 3> float_types = {
    {{"F32", "float32", 4}, {"F16", "float16", 2}, {"BF16", "bfloat16", 2}}};

constexpr TypeNames byte_type = {"U8", "uint8", 1};

const TypeNames& names_of(FloatType type) {
  return type == FloatType::byte ? byte_type : float_types[static_cast<size_t>(type)];
}

InputError damaged(const fs::path& path, std::string_view problem) {
  return {{path.string()}, fmt::format("is not a whole safetensors file: {}", problem), "Download or copy it again"};
}

// Unordered, since an ordered object is quadratic in the thousands of tensors that a file can hold.
nlohmann::json read_header(const RandomAccessFile& file, uint64_t& data_start) {
  uint64_t length = 0;
  if (file.size() < sizeof length) throw damaged(file.path(), "it is too short for a header");
  file.read(0, &length, sizeof length);
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw InputError({file.path().string()}, "is a Git LFS pointer, not the weights",
                     "Run `git lfs pull` in that folder");
  }
  if (length > std::min(longest_header, file.size() - sizeof length)) {
    throw damaged(file.path(), fmt::format("its header claims {} bytes", length));
  }
  std::string text(length, 0);
  file.read(sizeof length, text.data(), length);
  data_start = sizeof length + length;
  check_json_depth(text, {file.path().string()});
  nlohmann::json header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) throw damaged(file.path(), "its header is not a JSON object");
  return header;
}

bool is_list_of_sizes(const nlohmann::json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() && std::ranges::all_of(entry[key], [](const auto& size) {
           return size.is_number_unsigned() && size.template get<uint64_t>() < (uint64_t{1} << 62);
         });
}

StoredTensor read_entry(const fs::path& path, const std::string& name, const nlohmann::json& entry) {
  if (!is_list_of_sizes(entry, "shape") || !is_list_of_sizes(entry, "data_offsets") ||
      entry["data_offsets"].size() != 2 || entry["data_offsets"][0] > entry["data_offsets"][1] ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw damaged(path, fmt::format("the entry of `{}` is malformed", name));
  }
  StoredTensor tensor{.type_name = entry["dtype"], .shape = entry["shape"], .offset = entry["data_offsets"][0]};
  tensor.bytes = entry["data_offsets"][1].get<uint64_t>() - tensor.offset;
  for (size_t index = 0; index < float_types.size(); ++index) {
    if (tensor.type_name == float_types[index].stored) tensor.type = static_cast<FloatType>(index);
  }
  if (!tensor.type) return tensor;

  // A size of zero must not hide the others, whose products are the strides.
  int64_t product = bytes_per_element(*tensor.type);
  const bool overflows = std::ranges::any_of(
      tensor.shape, [&](int64_t size) { return size > 0 && __builtin_mul_overflow(product, size, &product); });
  const uint64_t expected = std::ranges::count(tensor.shape, 0) > 0 ? 0 : product;
  if (overflows || expected != tensor.bytes)
    throw damaged(path, fmt::format("the shape of `{}` does not fit its bytes", name));
  return tensor;
}

StoredTensors open_shards(const fs::path& index_path) {
  const Json index = read_json_object(index_path);
  const auto bad_index = [&](std::string_view problem) {
    return InputError({index_path.string()}, problem, "Download or copy the model again");
  };
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) throw bad_index("has no `weight_map`");

  StoredTensors all;
  std::map<std::string, const RandomAccessFile*> opened;
  for (const auto& [name, file] : index["weight_map"].items()) {
    if (!file.is_string() || !stays_inside_folder(file.get<std::string>())) {
      throw bad_index(fmt::format("puts `{}` in {:.100}, which is not a file in its folder", name, file.dump()));
    }
    const auto shard = file.get<std::string>();
    // Merging at once ends an index that names one file in many spellings at the second.
    if (!opened.contains(shard)) {
      StoredTensors tensors = open_safetensors(index_path.parent_path() / shard);
      opened[shard] = tensors.empty() ? nullptr : tensors.begin()->second.file.get();
      all.merge(tensors);
      if (!tensors.empty())
        throw bad_index(fmt::format("has `{}` in {} and in another shard", tensors.begin()->first, shard));
    }
    const auto found = all.find(name);
    if (found == all.end() || found->second.file.get() != opened[shard]) {
      throw bad_index(fmt::format("puts `{}` in {}, which lacks it", name, shard));
    }
  }
  return all;
}

// A file that cannot be looked at counts, so that opening it gives the cause.
bool is_present(const fs::path& path) {
  std::error_code failure;
  return fs::exists(path, failure) || failure;
}

}  // namespace

int64_t bytes_per_element(FloatType type) { return names_of(type).bytes; }
const char* torch_name(FloatType type) { return names_of(type).torch; }

std::optional<FloatType> float_type_named(std::string_view torch_name) {
  const auto* found = std::ranges::find(float_types, torch_name, &TypeNames::torch);
  return found == float_types.end() ? std::nullopt : std::optional(static_cast<FloatType>(found - float_types.begin()));
}

int64_t TensorLayout::bytes() const {
  int64_t total = bytes_per_element(type);
  for (const int64_t size : shape) total *= size;
  return total;
}

StoredTensors open_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const RandomAccessFile>(path);
  uint64_t data_start = 0;
  const nlohmann::json header = read_header(*file, data_start);

  StoredTensors tensors;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors[name] = read_entry(path, name, entry);
    tensor.file = file;
    tensor.offset += data_start;
    extents.emplace_back(tensor.offset, tensor.bytes);
  }
  const nlohmann::json metadata = header.value("__metadata__", nlohmann::json());
  const nlohmann::json kept = metadata.is_object() ? metadata.value(kept_types_key, nlohmann::json()) : nullptr;
  std::istringstream lines(kept.is_string() ? kept.get<std::string>() : "");
  for (std::string name; std::getline(lines, name);) {
    if (tensors.contains(name)) tensors[name].keeps_type = true;
  }
  std::ranges::sort(extents);
  uint64_t end = data_start;
  for (const auto& [offset, bytes] : extents) {
    if (offset != end) throw damaged(path, "its tensors overlap or leave a hole");
    end += bytes;
  }
  if (end != file->size()) throw damaged(path, fmt::format("it has {} bytes and should have {}", file->size(), end));
  return tensors;
}

StoredTensors open_model_weights(const fs::path& folder) {
  if (is_present(folder / "model.safetensors")) return open_safetensors(folder / "model.safetensors");
  if (is_present(folder / "model.safetensors.index.json")) return open_shards(folder / "model.safetensors.index.json");
  if (is_present(folder / "pytorch_model.bin") || is_present(folder / "pytorch_model.bin.index.json")) {
    throw InputError(
        {folder.string()}, "has only pickled weights (pytorch_model.bin), which can run code when read",
        "If you trust them, convert them to safetensors: python -c \"import sys, transformers; "
        "transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[1])\" FOLDER");
  }
  throw InputError({folder.string()}, "has neither model.safetensors nor model.safetensors.index.json",
                   "Add the weights, or set `reinit_weights: true` to train from scratch");
}

std::string safetensors_header(const std::vector<TensorLayout>& tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string kept;
  for (int64_t offset = 0; const TensorLayout& tensor : tensors) {
    if (tensor.keeps_type) kept += tensor.name + '\n';
    header[tensor.name] = {{"dtype", tensor.copy_of ? tensor.copy_of->type_name : names_of(tensor.type).stored},
                           {"shape", tensor.copy_of ? tensor.copy_of->shape : tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  if (!kept.empty()) header["__metadata__"][kept_types_key] = kept;
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

}  // namespace drover::checkpoint
