// Parquet and Arrow files, through the module that is linked with Arrow.
#include <dlfcn.h>
#include <fmt/format.h>

#include "base/own_files.h"
#include "data/arrow/module.h"
#include "data/files/reader.h"

namespace drover::data {
namespace {

class TableReader final : public RecordReader {
 public:
  TableReader(const fs::path& path, std::string name, config::DatasetFileType type)
      : name_(std::move(name)), is_parquet_(type == config::DatasetFileType::parquet) {
    const ArrowModule& arrow = arrow_module();
    table_ = guarded(0, [&] { return is_parquet_ ? arrow.open_parquet(path) : arrow.open_arrow(path); });
  }

  std::optional<Record> next() override {
    Record record{.place = {name_, rows_ + 1}};
    if (!guarded(rows_ + 1, [&] { return table_->next(record.fields, record.bytes); })) return std::nullopt;
    if (record.bytes > max_record_bytes) throw record_too_large(record.place, "Split it, or remove the row");
    ++rows_;
    return record;
  }

  int64_t pass(int64_t count) override {
    const int64_t passed = guarded(0, [&] { return table_->pass(count); });
    rows_ += passed;
    return passed;
  }

  ReadPosition position() const override { return {rows_, rows_ + 1}; }
  void jump(const ReadPosition& position) override { pass(position.offset); }
  double share_read() const override { return table_->share_read(); }

 private:
  template <typename Call>
  std::invoke_result_t<Call> guarded(int64_t row, const Call& call) const {
    try {
      return call();
    } catch (const std::exception& error) {
      throw InputError({name_, row},
                       fmt::format("cannot be read as {} ({:?})", is_parquet_ ? "Parquet" : "Arrow",
                                   std::string_view(error.what()).substr(0, 200)),
                       "Copy or write the file again");
    }
  }

  std::string name_;
  bool is_parquet_;
  std::unique_ptr<TableFile> table_;
  int64_t rows_ = 0;
};

const ArrowModule* load_arrow_module() {
  const fs::path path = own_file("libdrover_arrow.so");
  void* const library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library != nullptr ? ::dlsym(library, "drover_arrow_module") : nullptr;
  if (entry != nullptr) return reinterpret_cast<decltype(&drover_arrow_module)>(entry)();
  throw RunError(
      fmt::format("Parquet, Arrow and CSV files need a module that cannot be loaded ({}). Keep it beside the "
                  "program, build with -DDROVER_WITH_ARROW=ON, or use JSON Lines.",
                  ::dlerror()));
}

}  // namespace

const ArrowModule& arrow_module() {
  static const ArrowModule* const module = load_arrow_module();
  return *module;
}

std::unique_ptr<RecordReader> read_table_records(const fs::path& path, const std::string& name,
                                                 config::DatasetFileType type) {
  return std::make_unique<TableReader>(path, name, type);
}

}  // namespace drover::data
