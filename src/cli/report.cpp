// drover report
#include "base/log.h"
#include "checkpoint/written_files.h"
#include "cli/verbs.h"
#include "train/report/page.h"

namespace drover::cli {

void run_report(const Arguments& arguments) {
  const std::vector<fs::path> folders(arguments.folders.begin(), arguments.folders.end());
  const fs::path file = arguments.output      ? fs::path(*arguments.output)
                        : folders.size() == 1 ? folders.front() / checkpoint::report_file_name
                                              : checkpoint::report_file_name;
  if (file.extension() != ".html" && file.extension() != ".htm")
    throw InputError({"--output"}, "the name does not end in .html", "Name the page to write");
  write_file(file, train::report_page(folders));
  log_info("Wrote " + file.string());
}

}  // namespace drover::cli
