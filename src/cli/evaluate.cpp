// drover evaluate
#include <drover/drover.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "base/json.h"
#include "cli/verbs.h"

namespace drover::cli {
namespace {

void print(const api::Evaluation& evaluation, bool as_json) {
  const Json fields = Json::parse(evaluation.json);
  std::vector<std::string> entries;
  for (const auto& [name, value] : fields.items()) {
    const std::string label = as_json ? json_line(name) : name;
    entries.push_back(fmt::format("{}: {}", label, value.dump()));
  }
  std::cout << (as_json ? fmt::format("{{{}}}\n", fmt::join(entries, ", "))
                        : fmt::format("{}\n", fmt::join(entries, "\n")));
}

}  // namespace

void run_evaluate(const Arguments& arguments) {
  const api::Evaluation evaluation = api::evaluate(api::Settings::load(arguments.target, arguments.keys));
  if (api::rank() == 0) print(evaluation, arguments.json);
}

}  // namespace drover::cli
