// The keys and tensors of a GGUF file. ggml lays out the header and quantises, and the data is streamed behind it.
#pragma once

#include <memory>
#include <string>

#include "base/files.h"
#include "checkpoint/gguf/rows.h"

struct gguf_context;

namespace drover::checkpoint::gguf {

enum class FileType { f32, f16, bf16, q8_0, q4_k_m };

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;  // With the contiguous dimension last, as in PyTorch.
  Rows rows;
};

class File {
 public:
  File();

  void set_count(const std::string& key, int64_t value);
  void set_real(const std::string& key, double value);
  void set_flag(const std::string& key, bool value);
  void set_text(const std::string& key, const std::string& value);
  void set_counts(const std::string& key, const std::vector<int32_t>& values);
  void set_reals(const std::string& key, const std::vector<float>& values);
  void set_flags(const std::string& key, const std::vector<bool>& values);
  void set_texts(const std::string& key, const std::vector<std::string>& values);

  // Without a shape, it is that of `rows`. Nothing is read yet.
  void add(std::string name, Rows rows, std::vector<int64_t> shape = {});

  // Once only. The file appears whole or not at all. Returns its size.
  int64_t write(const fs::path& path, FileType type);

 private:
  std::shared_ptr<gguf_context> header_;
  std::vector<Tensor> tensors_;
};

}  // namespace drover::checkpoint::gguf
