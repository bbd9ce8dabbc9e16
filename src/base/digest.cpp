#include "base/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>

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
  const RandomAccessFile file(path);
  std::string block;
  for (uint64_t offset = 0; offset < file.size(); offset += block.size()) {
    block.resize(std::min<uint64_t>(file.size() - offset, 1 << 20));
    file.read(offset, block.data(), block.size());
    add(block);
  }
  return *this;
}

std::string Digest::hex() {
  unsigned char bytes[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes, &size);
  return fmt::format("{:02x}", fmt::join(bytes, bytes + size, ""));
}

}  // namespace drover
