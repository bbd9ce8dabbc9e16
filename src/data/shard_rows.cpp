// The rows of token shards. Row r of a shard is `sequence_len` tokens from r x `sequence_len` on, and the token after
// them is its last target.
#include <fmt/format.h>

#include <algorithm>

#include "base/random.h"
#include "data/files/token_shard.h"
#include "data/row_source.h"

namespace drover {
namespace {

class ShardRows final : public RowSource {
 public:
  ShardRows(const DataContext& context, const DatasetConfig& entry, std::vector<DatasetPart> parts, RowOptions options)
      : RowSource(context, entry, std::move(parts), DatasetType::tokens, options), files_(all_files(parts_)) {
    // A shard that was cut off should not wait until the run reaches it.
    for (const DataFile& file : files_) {
      if (!file.download) [[maybe_unused]]
        const TokenShard checked(file.name, file.name);
    }
  }

  std::string settings_key() const override { return fmt::format("token shards {}", context_.config.sequence_len); }

 private:
  RowWindow read(StreamCursor& cursor) override {
    const int64_t length = context_.config.sequence_len;
    DatasetPosition& at = cursor.position;
    if (!shard_ || at.file_records == 0) open_shard(cursor);
    const int64_t rows = count_rows();
    RowWindow window;
    for (; at.file_records < rows && window.set.samples.tokens() < shard_window_tokens; ++at.file_records) {
      const int64_t row = order_.empty() ? at.file_records : order_[at.file_records];
      const std::vector<TokenId> ids = shard_->read(row * length, length + 1, context_.vocabulary);
      const std::span<const TokenId> inputs = std::span(ids).first(length);
      window.set.rows.push_back({window.set.samples.size()});
      window.set.samples.add({inputs, inputs, {name_, row + 1}, ids.back()});
      cursor.pass_has_samples = true;
    }
    const double in_file = static_cast<double>(at.file_records) / static_cast<double>(std::max<int64_t>(1, rows));
    window.share_read = (static_cast<double>(at.file) + in_file) / static_cast<double>(files_.size());
    if (at.file_records >= rows) at = {.file = at.file + 1};
    window.ends_pass = at.file == std::ssize(files_);
    return window;
  }

  InputError nothing_in_pass(const StreamCursor& /*cursor*/) const override {
    return {entry_.place,
            fmt::format("no shard of {} has the {} tokens of one row", describe_files(parts_),
                        context_.config.sequence_len + 1),
            "Lower `sequence_len`, or write larger shards"};
  }

  int64_t count_rows() const { return std::max<int64_t>(0, shard_->size() - 1) / context_.config.sequence_len; }

  void open_shard(const StreamCursor& cursor) {
    const auto pass = static_cast<uint64_t>(cursor.pass);
    int64_t index = cursor.position.file;
    if (is_shuffled()) index = RandomStream(seed(), "file order", {pass}).permutation(std::ssize(files_)).at(index);
    name_ = files_.at(index).name;
    shard_.emplace(files_[index].fetch(), name_);
    if (!is_shuffled()) return;
    order_ = RandomStream(seed(), "shard rows", {pass, static_cast<uint64_t>(index)}).permutation(count_rows());
  }

  std::vector<DataFile> files_;
  std::optional<TokenShard> shard_;
  std::string name_;
  std::vector<int64_t> order_;  // Of its rows, if they are shuffled.
};

}  // namespace

std::unique_ptr<RowSource> open_shard_rows(const DataContext& context, const DatasetConfig& entry,
                                           std::vector<DatasetPart> parts, RowOptions options) {
  return std::make_unique<ShardRows>(context, entry, std::move(parts), options);
}

}  // namespace drover
