// Jinja, as transformers sets it up for chat templates. A template reaches nothing but the values that it is given.
#pragma once

#include <ctime>
#include <memory>
#include <string_view>

#include "data/jinja/error.h"
#include "data/jinja/value.h"

namespace drover::data::jinja {

// Every failure is a jinja::Error with its line.
class Template {
 public:
  explicit Template(std::string_view source);

  // `now` is what strftime_now prints. May be called from many threads at once.
  Text render(const Dict& variables, const std::tm& now) const;

  bool has_generation_blocks() const;
  bool uses_variable(std::string_view name) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace drover::data::jinja
