#include "data/arrow/module.h"

#include <arrow/array.h>
#include <arrow/csv/parser.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "data/arrow/cells.h"

namespace drover::data {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message().substr(0, status.message().find('\n')));
}

template <typename Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Arrow's own pool keeps what is freed, which would stay resident beside the tensors.
arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

class BatchedTable : public TableFile {
 public:
  bool next(Json& fields, size_t& bytes) final {
    if (!has_row()) return false;
    if (!std::exchange(is_validated_, true)) check(batch_->ValidateFull());
    Json::object_t members;
    members.reserve(batch_->num_columns());
    for (int column = 0; column < batch_->num_columns(); ++column) {
      if (!members.emplace(batch_->column_name(column), cell_as_json(*batch_->column(column), row_, bytes)).second) {
        throw std::runtime_error("two columns are named " + batch_->column_name(column));
      }
    }
    fields = std::move(members);
    ++row_;
    return true;
  }

  int64_t pass(int64_t count) final {
    int64_t passed = 0;
    while (passed < count) {
      if (!batch_ || row_ == batch_->num_rows()) passed += pass_unread(count - passed);
      if (passed == count || !has_row()) break;
      const int64_t rows = std::min(count - passed, batch_->num_rows() - row_);
      row_ += rows;
      passed += rows;
    }
    return passed;
  }

 private:
  virtual Batch next_batch() = 0;  // Null at the end.
  // Passes over at most `count` rows without decoding them.
  virtual int64_t pass_unread(int64_t /*count*/) { return 0; }

  bool has_row() {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_ = next_batch();
      row_ = 0;
      is_validated_ = false;
      if (!batch_) return false;
    }
    return true;
  }

  Batch batch_;
  int64_t row_ = 0;
  bool is_validated_ = false;
};

// Pages are read as they are needed, so memory does not grow with a row group's size.
class ParquetTable final : public BatchedTable {
 public:
  explicit ParquetTable(const std::string& path) {
    parquet::ReaderProperties file_options(pool());
    file_options.enable_buffered_stream();
    file_options.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties options(/*use_threads=*/false);
    options.set_pre_buffer(false);
    options.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, /*memory_map=*/false, file_options));
    file_ = checked(builder.memory_pool(pool())->properties(options)->Build());
    metadata_ = file_->parquet_reader()->metadata();
  }

  double share_read() const override {
    return static_cast<double>(rows_read_) / static_cast<double>(std::max<int64_t>(1, metadata_->num_rows()));
  }

 private:
  Batch next_batch() override {
    for (;;) {
      if (Batch batch = group_ ? checked(group_->Next()) : nullptr) {
        rows_read_ += batch->num_rows();
        return batch;
      }
      if (next_group_ == metadata_->num_row_groups()) return nullptr;
      const auto described = metadata_->RowGroup(next_group_);
      const int64_t row_bytes = described->total_byte_size() / std::max<int64_t>(1, described->num_rows());
      file_->set_batch_size(std::clamp<int64_t>((int64_t{1} << 20) / std::max<int64_t>(1, row_bytes), 1, 256));
      group_end_ += described->num_rows();
      group_ = checked(file_->GetRecordBatchReader({next_group_++}));
    }
  }

  int64_t pass_unread(int64_t count) override {
    const int64_t first = rows_read_;
    while (group_end_ - first <= count) {
      group_.reset();
      rows_read_ = group_end_;
      if (next_group_ == metadata_->num_row_groups()) break;
      const int64_t rows = metadata_->RowGroup(next_group_)->num_rows();
      if (group_end_ + rows - first > count) break;
      group_end_ += rows;
      ++next_group_;
    }
    return rows_read_ - first;
  }

  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int next_group_ = 0;
  int64_t rows_read_ = 0;
  int64_t group_end_ = 0;  // The rows of the groups before next_group_.
};

class IpcTable final : public BatchedTable {
 public:
  explicit IpcTable(const std::string& path)
      : input_(checked(arrow::io::ReadableFile::Open(path, pool()))), bytes_(checked(input_->GetSize())) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool();
    options.use_threads = false;
    if (checked(input_->Read(6))->ToString() == "ARROW1") {
      file_ = checked(arrow::ipc::RecordBatchFileReader::Open(input_, options));
      return;
    }
    check(input_->Seek(0));
    stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(input_, options));
  }

  double share_read() const override {
    if (file_) return static_cast<double>(next_batch_) / std::max(1, file_->num_record_batches());
    return static_cast<double>(checked(input_->Tell())) / static_cast<double>(bytes_);
  }

 private:
  Batch next_batch() override {
    if (stream_) return checked(stream_->Next());
    return next_batch_ < file_->num_record_batches() ? checked(file_->ReadRecordBatch(next_batch_++)) : nullptr;
  }

  std::shared_ptr<arrow::io::ReadableFile> input_;
  int64_t bytes_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> file_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  int next_batch_ = 0;
};

class Module final : public ArrowModule {
 public:
  Module() { arrow::util::InitializeUTF8(); }

  std::unique_ptr<TableFile> open_parquet(const std::string& path) const override {
    return std::make_unique<ParquetTable>(path);
  }

  std::unique_ptr<TableFile> open_arrow(const std::string& path) const override {
    return std::make_unique<IpcTable>(path);
  }

  CsvRows split_csv(std::string_view text, char separator, int cells, bool is_whole_rest) const override {
    CsvRows result;
    arrow::csv::ParseOptions options{.delimiter = separator, .newlines_in_values = true};
    options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
      result.misfits.push_back({std::string(row.text), row.actual_columns});
      return arrow::csv::InvalidRowResult::Skip;
    };
    arrow::csv::BlockParser parser(pool(), options, cells);
    uint32_t parsed = 0;
    check(is_whole_rest ? parser.ParseFinal(text, &parsed) : parser.Parse(text, &parsed));
    result.rows.resize(parser.num_rows());
    for (int column = 0; column < parser.num_cols() && parser.num_rows() > 0; ++column) {
      auto row = result.rows.begin();
      check(parser.VisitColumn(column, [&](const uint8_t* data, uint32_t size, bool is_quoted) {
        (row++)->push_back({{reinterpret_cast<const char*>(data), size}, is_quoted});
        return arrow::Status::OK();
      }));
    }
    return result;
  }
};

}  // namespace

const ArrowModule* drover_arrow_module() {
  static const Module module;
  return &module;
}

}  // namespace drover::data
