// drover export --format gguf
#include <fmt/format.h>

#include <map>

#include "api/settings.h"
#include "backend/backend.h"
#include "base/log.h"
#include "base/words.h"
#include "checkpoint/gguf/export.h"
#include "cli/verbs.h"
#include "train/output_dir.h"

namespace drover::cli {
namespace {

void check_destination(const Arguments& arguments) {
  const fs::path file = arguments.destination;
  std::error_code absent;
  if (arguments.push)
    throw InputError({"--push"}, "only Hugging Face folders are uploaded",
                     "Remove it, and send the file with `hf upload`");
  if (arguments.save_dtype)
    throw InputError({"--save-dtype"}, "a GGUF file has its own types", "Use --quantize f32, f16 or bf16");
  if (!file.has_filename() || fs::is_directory(file, absent) ||
      file.filename().string().find_first_of("\"\r\n") != std::string::npos)
    throw InputError({file.string()}, "a GGUF export is one file, with a name that a Modelfile can hold",
                     "Name it, as in model.gguf");
  if (!arguments.overwrite && fs::exists(file, absent))
    throw InputError({file.string()}, "already exists", "Add --overwrite, or name another file");
  train::check_writable(fs::absolute(file).parent_path(), {});
}

// One that is there may be the user's own, or that of another file. Only this file's is replaced, with --overwrite.
fs::path modelfile_for(const Arguments& arguments, const std::string& text) {
  fs::path usual = fs::path(arguments.destination).replace_filename("Modelfile");
  if (!fs::exists(usual)) return usual;
  const std::string present = read_file(usual);
  const bool is_replaced =
      present == text || (arguments.overwrite && present.starts_with(text.substr(0, text.find('\n') + 1)));
  return is_replaced ? usual : fs::path(arguments.destination + ".Modelfile");
}

}  // namespace

void run_gguf_export(const Arguments& arguments) {
  using enum checkpoint::gguf::FileType;
  const std::map<std::string, checkpoint::gguf::FileType> types = {
      {"f32", f32}, {"f16", f16}, {"bf16", bf16}, {"q8_0", q8_0}, {"q4_k_m", q4_k_m}};
  check_destination(arguments);
  const config::Config config = api::for_inference(api::Settings::for_model(arguments.target));
  log_info("Exporting " + api::describe_weights(config));
  backend::apply_thread_count(config);
  checkpoint::ModelSource source(config);
  const std::string type = arguments.quantize.value_or("q8_0");
  const checkpoint::gguf::Exported exported =
      checkpoint::gguf::export_model(source, arguments.destination, types.at(type));
  const fs::path modelfile = modelfile_for(arguments, exported.modelfile);
  write_file(modelfile, exported.modelfile);
  log_info(fmt::format("Saved {} ({}, {}), and {} for Ollama", arguments.destination, type,
                       format_bytes(exported.bytes), modelfile.string()));
}

}  // namespace drover::cli
