// The `configs` in the YAML at the top of a dataset's README.md.
#include <fmt/format.h>

#include <algorithm>

#include "base/words.h"
#include "config/yaml_reader.h"
#include "data/files/catalog.h"
#include "data/files/text_input.h"

namespace drover::data {
namespace {

using config::Value;

const config::Value& member(const config::Value& mapping, std::string_view key) {
  static const config::Value absent;
  const auto found = std::ranges::find(mapping.items, key, &config::Value::key);
  return found == mapping.items.end() ? absent : *found;
}

std::vector<config::Value> as_list(const config::Value& value) {
  if (value.kind == config::Value::Kind::list) return value.items;
  return value.is_empty() ? std::vector<config::Value>() : std::vector{value};
}

// Only the lines of `configs` are parsed: the rest may be long, or be YAML that just Python reads.
config::Value read_configs(const Catalog& catalog) {
  const std::string card = with_unix_line_ends(without_bom(read_file(catalog.fetch("README.md"))));
  const size_t opening = card.find_first_not_of(" \n");
  if (opening == std::string::npos || card.compare(opening, 3, "---") != 0) return {};
  const size_t begin = card.find("\nconfigs:", opening);
  if (begin >= card.find("\n---", opening + 3)) return {};
  size_t end = card.find('\n', begin + 1);
  while (end != std::string::npos && card.compare(end, 4, "\n---") != 0 &&
         std::string_view(" -#\n").find(card[end + 1]) != std::string_view::npos) {
    end = card.find('\n', end + 1);
  }
  config::Findings findings;
  const Place place{catalog.label + "/README.md", 1 + std::count(card.data(), card.data() + begin, '\n')};
  return member(config::read_yaml(std::string_view(card).substr(begin, end - begin), place, findings), "configs");
}

const config::Value& choose_subset(const config::Value& subsets, const Catalog& catalog,
                                   const config::DatasetConfig& dataset) {
  std::vector<std::string> names;
  for (const config::Value& subset : subsets.items) {
    names.push_back(member(subset, "config_name").text);
    const bool is_default = names.back() == "default" || config::parse_truth(member(subset, "default").text) == true ||
                            subsets.items.size() == 1;
    if (dataset.name ? dataset.name == names.back() : is_default) return subset;
  }
  if (!dataset.name) {
    throw InputError(dataset.place, fmt::format("`{}` has several subsets, and no default", catalog.label),
                     fmt::format("Set `name` to one of {}", some_names(names)));
  }
  const std::string nearest = nearest_name(*dataset.name, names);
  const bool is_near = edit_distance(*dataset.name, nearest) <= 1 + nearest.size() / 8;
  throw InputError(dataset.place, fmt::format("`{}` has no subset named {:?}", catalog.label, *dataset.name),
                   is_near ? fmt::format("Did you mean {:?}? It has {}", nearest, some_names(names))
                           : fmt::format("It has {}", some_names(names)));
}

}  // namespace

std::optional<CardSubset> find_card_subset(const Catalog& catalog, const config::DatasetConfig& dataset) {
  const config::Value subsets = catalog.has("README.md") ? read_configs(catalog) : config::Value();
  if (subsets.items.empty()) return std::nullopt;
  const config::Value& chosen = choose_subset(subsets, catalog, dataset);
  CardSubset subset{member(chosen, "data_dir").text};
  for (const config::Value& entry : as_list(member(chosen, "data_files"))) {
    const bool has_split = entry.kind == config::Value::Kind::mapping;
    for (const config::Value& pattern : as_list(has_split ? member(entry, "path") : entry)) {
      subset.patterns[has_split ? member(entry, "split").text : "train"].push_back(pattern.text);
    }
  }
  return subset;
}

}  // namespace drover::data
