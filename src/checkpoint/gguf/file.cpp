#include "checkpoint/gguf/file.h"

#include <fmt/format.h>
#include <gguf.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/disk.h"
#include "base/progress.h"
#include "base/words.h"
#include "checkpoint/gguf/tensor_types.h"

namespace drover::checkpoint::gguf {
namespace {

void pad(AtomicFile& file, size_t written, size_t alignment) { file.write(std::string(-written % alignment, 0)); }

void write_tensor(const Tensor& tensor, ggml_type type, size_t alignment, AtomicFile& file) {
  constexpr int64_t chunk_elements = 1 << 21;
  const Rows& rows = tensor.rows;
  const int64_t width = tensor.shape.back(), unit = std::lcm(width, rows.columns) / rows.columns;
  const int64_t chunk = unit * std::max<int64_t>(1, chunk_elements / (unit * rows.columns));
  const size_t row_bytes = ggml_row_size(type, width);
  size_t written = 0;
  for (int64_t first = 0; first < rows.count; first += chunk) {
    const at::Tensor values = rows.read(first, std::min(chunk, rows.count - first)).contiguous();
    const int64_t count = values.numel() / width;
    std::string bytes(count * row_bytes, 0);
    const bool is_finite = values.isfinite().all().item<bool>();
    const float* const data = values.const_data_ptr<float>();
    constexpr int64_t rows_per_task = 16;
#pragma omp parallel for schedule(dynamic)
    for (int64_t row = 0; row < (is_finite ? count : 0); row += rows_per_task)
      ggml_quantize_chunk(type, data, bytes.data(), row * width, std::min(rows_per_task, count - row), width, nullptr);
    if (!is_finite || !ggml_validate_row_data(type, bytes.data(), bytes.size())) {
      throw InputError(
          {}, fmt::format("the tensor {} has a value that is not finite in {}", tensor.name, ggml_type_name(type)),
          is_finite ? "Use --quantize bf16" : "Export a checkpoint from before the run diverged");
    }
    file.write(bytes);
    written += bytes.size();
  }
  pad(file, written, alignment);
}

}  // namespace

File::File() : header_(gguf_init_empty(), gguf_free) {}

void File::set_count(const std::string& key, int64_t value) {
  gguf_set_val_u32(header_.get(), key.c_str(), static_cast<uint32_t>(std::min<int64_t>(value, INT32_MAX)));
}
void File::set_real(const std::string& key, double value) {
  gguf_set_val_f32(header_.get(), key.c_str(), static_cast<float>(value));
}
void File::set_flag(const std::string& key, bool value) { gguf_set_val_bool(header_.get(), key.c_str(), value); }
void File::set_text(const std::string& key, const std::string& value) {
  gguf_set_val_str(header_.get(), key.c_str(), value.c_str());
}

void File::set_counts(const std::string& key, const std::vector<int32_t>& values) {
  gguf_set_arr_data(header_.get(), key.c_str(), GGUF_TYPE_INT32, values.data(), values.size());
}

void File::set_reals(const std::string& key, const std::vector<float>& values) {
  gguf_set_arr_data(header_.get(), key.c_str(), GGUF_TYPE_FLOAT32, values.data(), values.size());
}

void File::set_flags(const std::string& key, const std::vector<bool>& values) {
  const std::vector<int8_t> bytes(values.begin(), values.end());
  gguf_set_arr_data(header_.get(), key.c_str(), GGUF_TYPE_BOOL, bytes.data(), bytes.size());
}

void File::set_texts(const std::string& key, const std::vector<std::string>& values) {
  std::vector<const char*> pointers(values.size());
  std::ranges::transform(values, pointers.begin(), &std::string::c_str);
  gguf_set_arr_str(header_.get(), key.c_str(), pointers.data(), pointers.size());
}

void File::add(std::string name, Rows rows, std::vector<int64_t> shape) {
  if (shape.empty()) shape = rows.columns == 1 ? std::vector{rows.count} : std::vector{rows.count, rows.columns};
  tensors_.push_back({std::move(name), std::move(shape), std::move(rows)});
}

int64_t File::write(const fs::path& path, FileType type) {
  constexpr std::array llama_file_types = {0, 1, 32, 7, 15};  // In the order of FileType.
  set_count("general.file_type", llama_file_types.at(static_cast<size_t>(type)));
  set_count("general.quantization_version", GGML_QNT_VERSION);
  const std::vector<ggml_type> types = tensor_types(tensors_, type);
  const std::unique_ptr<ggml_context, decltype(&ggml_free)> shapes(
      ggml_init({.mem_size = tensors_.size() * ggml_tensor_overhead(), .no_alloc = true}), ggml_free);
  const size_t alignment = gguf_get_alignment(header_.get());
  int64_t bytes = 0;
  for (size_t index = 0; const Tensor& tensor : tensors_) {
    const std::vector<int64_t> sizes(tensor.shape.rbegin(), tensor.shape.rend());
    ggml_tensor* const described =
        ggml_new_tensor(shapes.get(), types[index++], static_cast<int>(sizes.size()), sizes.data());
    gguf_add_tensor(header_.get(), ggml_set_name(described, tensor.name.c_str()));
    bytes += static_cast<int64_t>(GGML_PAD(ggml_nbytes(described), alignment));
  }
  std::string header(gguf_get_meta_size(header_.get()), 0);
  gguf_get_meta_data(header_.get(), header.data());
  bytes += std::ssize(header);
  if (const int64_t free = disk_of(fs::absolute(path).parent_path()).free_bytes; free < bytes) {
    throw NoRoomError(
        fmt::format("{} takes {}, and its disk has {} free. Free some, or choose a smaller type with --quantize.",
                    path.string(), format_bytes(bytes), format_bytes(free)));
  }

  AtomicFile file(path);
  file.write(header);
  constexpr double seconds_between_lines = 10;
  Progress progress("Writing", std::ssize(tensors_), seconds_between_lines);
  for (int64_t done = 0; const Tensor& tensor : tensors_) {
    write_tensor(tensor, types[done], alignment, file);
    ++done;
    progress.update(done, fmt::format("{}/{} tensors", done, tensors_.size()));
  }
  file.commit();
  return bytes;
}

}  // namespace drover::checkpoint::gguf
