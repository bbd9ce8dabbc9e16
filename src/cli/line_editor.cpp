#include "cli/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdlib>

namespace drover::cli {
namespace {

const char* prompt(EditLine* /*editor*/) { return "> "; }

}  // namespace

LineEditor::LineEditor() : history_(history_init()) {
  constexpr int remembered_lines = 1000;
  std::setlocale(LC_CTYPE, "C.UTF-8");  // Prompts are UTF-8, whatever the locale.
  // The wheel's copy of the terminal library would look only where it was built.
  ::setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
  HistEvent event;
  history(history_, &event, H_SETSIZE, remembered_lines);
  editor_ = el_init("drover", stdin, stderr, stderr);  // Standard output has only the answers.
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_PROMPT, prompt);
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_SIGNAL, 1);
}

LineEditor::~LineEditor() {
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineEditor::read() {
  int count = 0;
  const char* const typed = el_gets(editor_, &count);
  if (typed == nullptr) return std::nullopt;
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  HistEvent event;
  if (!line.empty()) history(history_, &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace drover::cli
