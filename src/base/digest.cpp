#include "base/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/error.h"

namespace drover {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit_ex(context_.get(), kind == Kind::sha256 ? EVP_sha256() : EVP_sha1(), nullptr) != 1) {
    throw RunError("OpenSSL could not start a digest.");
  }
}

Digest& Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add_field(std::string_view bytes) { return add(fmt::format("{}:", bytes.size())).add(bytes); }

Digest& Digest::add_file(const fs::path& path) {
  RandomAccessFile(path).for_each_block([&](std::string_view block) { add(block); });
  return *this;
}

std::string Digest::hex() {
  unsigned char bytes[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes, &size);
  return fmt::format("{:02x}", fmt::join(bytes, bytes + size, ""));
}

}  // namespace drover
