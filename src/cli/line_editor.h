// Reads lines from a terminal, with editing keys and a history.
#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace drover::cli {

class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  std::optional<std::string> read();  // Unset after Ctrl-D.

 private:
  struct editline* editor_;
  struct history* history_;
};

}  // namespace drover::cli
