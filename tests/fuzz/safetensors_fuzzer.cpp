// The parts of an input: an index, then the header and the data of each of two files. Without an index, the first file
// is the whole model. An input of one part is a file as it stands, with the length of its header.
#include <bit>

#include "checkpoint/files/tensor_io.h"
#include "fuzzing.h"

namespace drover::fuzzing {
namespace {

std::string file_of(std::string_view header, std::string_view data) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()).append(header).append(data);
}

void read_tensor(const checkpoint::StoredTensor& stored) {
  const uint64_t size = stored.file->size();
  require(stored.offset <= size && stored.bytes <= size - stored.offset, "a tensor lies within its file");
  std::string bytes(stored.bytes, 0);
  stored.file->read(stored.offset, bytes.data(), bytes.size());
  if (!stored.type) return;
  require(checkpoint::TensorLayout{"", stored.shape, *stored.type}.bytes() == std::ssize(bytes),
          "a shape fits its bytes");

  // Only vectors and matrices are ever read.
  if (stored.shape.empty() || stored.shape.size() > 2) return;
  const at::Tensor whole = checkpoint::read_rows(stored, 0, stored.shape[0]);
  require(std::string_view(static_cast<const char*>(whole.data_ptr()), whole.nbytes()) == bytes,
          "the rows are the bytes of the file");
  if (stored.shape.size() == 1 || bytes.empty()) return;
  const at::Tensor column = checkpoint::read_rows(stored, stored.shape[1] - 1, 1, true);
  const std::string_view values(static_cast<const char*>(column.data_ptr()), column.nbytes());
  require(bytes.ends_with(values.substr(values.size() - column.element_size())), "the last column ends the matrix");
}

}  // namespace

void try_input(std::string_view input) {
  static const Folder folder;
  const auto [index, header, data, other_header, other_data] = parts_of<5>(input);
  if (header.empty()) {
    folder.set("model.safetensors", input);
  } else {
    folder.set("model.safetensors", index.empty() ? file_of(header, data) : "");
  }
  folder.set("model.safetensors.index.json", index);
  folder.set("a", file_of(header, data));
  folder.set("b", file_of(other_header, other_data));
  const checkpoint::StoredTensors tensors = checkpoint::open_model_weights(folder.path());
  for (const auto& entry : tensors) {
    require(is_accepted([&] { read_tensor(entry.second); }), "a file that opens can be read");
  }
}

}  // namespace drover::fuzzing
