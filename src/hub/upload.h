// Puts files into a model repository on the Hub, in one commit.
#pragma once

#include <functional>
#include <vector>

#include "base/json_fwd.h"
#include "hub/http.h"

namespace drover::hub {

class Upload {
 public:
  // Throws InputError for a malformed id, offline mode, or a token that is missing or may not write there. Changes
  // nothing on the Hub. `place` is where the user wrote the id.
  Upload(std::string id, const Place& place);

  struct File {
    std::string name;  // In the repository.
    fs::path path;
  };

  // Makes the repository if it is missing. The commit also removes the files there that `is_stale` names and that are
  // not among `files`. Returns the repository's address. Throws RunError, and then nothing has been committed.
  std::string commit(const std::vector<File>& files, bool is_private,
                     const std::function<bool(const std::string&)>& is_stale);

 private:
  struct Answer;

  // With retries. Without `submission`, it is a GET.
  Answer ask(const std::string& url, const Submission* submission, long also_accepted = 0);
  Json post(const std::string& url, const Json& content, const char* type = "application/json");
  std::string api(std::string_view call) const;
  // Returns the files that it has.
  std::vector<std::string> open_repository(bool is_private);
  void store_large_file(const File& file, const Json& pointer);

  std::string id_;
  Environment environment_;
  Http http_;
};

}  // namespace drover::hub
