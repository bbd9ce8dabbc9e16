// Content hashes, for cache keys and for checking downloads.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"

struct evp_md_ctx_st;

namespace drover {

class Digest {
 public:
  enum class Kind { sha256, sha1 };

  explicit Digest(Kind kind = Kind::sha256);

  Digest& add(std::string_view bytes);
  // Adds the length too, so that ("ab", "c") and ("a", "bc") differ.
  Digest& add_field(std::string_view bytes);
  Digest& add_file(const fs::path& path);
  std::string hex();  // Ends the digest.

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace drover
