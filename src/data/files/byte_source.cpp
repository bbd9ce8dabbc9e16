#include "data/files/byte_source.h"

#include <fmt/format.h>
#include <iconv.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace drover::data {
namespace {

constexpr size_t block_size = 1 << 16;

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const fs::path& path) : file_(path) {}

  size_t read(char* into, size_t size) override {
    size = std::min<uint64_t>(size, file_.size() - offset_);
    file_.read(offset_, into, size);
    offset_ += size;
    return size;
  }
  void pass(uint64_t size) override { offset_ += std::min(size, file_.size() - offset_); }
  double share_read() const override {
    return static_cast<double>(offset_) / static_cast<double>(std::max<uint64_t>(1, file_.size()));
  }

 private:
  RandomAccessFile file_;
  uint64_t offset_ = 0;
};

// Turns the bytes of another source into its own.
class Decoder : public ByteSource {
 public:
  Decoder(std::unique_ptr<ByteSource> source, std::string name, std::string_view format)
      : source_(std::move(source)), name_(std::move(name)), format_(format) {}

  size_t read(char* into, size_t size) final {
    for (;;) {
      std::string_view rest = std::string_view(block_).substr(used_);
      const size_t before = rest.size();
      const size_t written = decode(rest, into, size);
      used_ += before - rest.size();
      if (written > 0) return written;
      if (rest.size() < before || refill()) continue;
      if (!block_.empty() || !may_end()) throw damaged("it is cut off");
      return 0;
    }
  }
  double share_read() const final { return source_->share_read(); }

 protected:
  InputError damaged(std::string_view cause) const {
    return {{name_}, fmt::format("is not valid {} ({})", format_, cause), "Copy or download the file again"};
  }

 private:
  // Takes what it can from the front of `input`, and returns how many bytes it wrote.
  virtual size_t decode(std::string_view& input, char* into, size_t size) = 0;
  virtual bool may_end() const { return true; }

  bool refill() {
    block_.erase(0, std::exchange(used_, 0));
    const size_t kept = block_.size();
    block_.resize(kept + block_size);
    block_.resize(kept + source_->read(block_.data() + kept, block_size));
    return block_.size() > kept;
  }

  std::unique_ptr<ByteSource> source_;
  std::string name_;
  std::string_view format_;
  std::string block_;
  size_t used_ = 0;
};

class GzipSource final : public Decoder {
 public:
  GzipSource(std::unique_ptr<ByteSource> source, const std::string& name) : Decoder(std::move(source), name, "gzip") {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, with_gzip_header + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  GzipSource(const GzipSource&) = delete;
  GzipSource& operator=(const GzipSource&) = delete;
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  size_t decode(std::string_view& input, char* into, size_t size) override {
    if (is_between_members_) {
      input.remove_prefix(std::min(input.find_first_not_of('\0'), input.size()));  // Padding, as tapes have.
      if (input.empty()) return 0;
      inflateReset(&stream_);
    }
    size = std::min(size, size_t{1} << 30);
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(into);
    stream_.avail_out = size;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw damaged(stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    is_between_members_ = status == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return size - stream_.avail_out;
  }
  bool may_end() const override { return is_between_members_; }

  z_stream stream_{};
  bool is_between_members_ = false;
};

class ZstdSource final : public Decoder {
 public:
  ZstdSource(std::unique_ptr<ByteSource> source, const std::string& name) : Decoder(std::move(source), name, "zstd") {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);  // Large dumps are packed with `--long`.
  }

 private:
  size_t decode(std::string_view& input, char* into, size_t size) override {
    if (input.empty() && is_between_frames_) return 0;
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{into, size, 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) throw damaged(ZSTD_getErrorName(status));
    is_between_frames_ = status == 0;
    input.remove_prefix(in.pos);
    return out.pos;
  }
  bool may_end() const override { return is_between_frames_; }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_between_frames_ = false;
};

class ConvertedSource final : public Decoder {
 public:
  ConvertedSource(std::unique_ptr<ByteSource> source, const char* encoding, const std::string& name)
      : Decoder(std::move(source), name, encoding), converter_(::iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<intptr_t>(converter_) == -1) {
      throw InputError({name, 1}, fmt::format("this system cannot read {}", encoding), "Save the file as UTF-8");
    }
  }
  ConvertedSource(const ConvertedSource&) = delete;
  ConvertedSource& operator=(const ConvertedSource&) = delete;
  ~ConvertedSource() override { ::iconv_close(converter_); }

 private:
  size_t decode(std::string_view& input, char* into, size_t size) override {
    if (input.empty()) return 0;
    char* in = const_cast<char*>(input.data());
    size_t unread = input.size(), room = size;
    if (::iconv(converter_, &in, &unread, &into, &room) == static_cast<size_t>(-1) && errno == EILSEQ) {
      throw damaged("a character is broken");
    }
    input.remove_prefix(input.size() - unread);
    return size - room;
  }

  iconv_t converter_;
};

}  // namespace

void ByteSource::pass(uint64_t size) {
  std::string block(block_size, '\0');
  while (size > 0) {
    const size_t count = read(block.data(), std::min<uint64_t>(size, block_size));
    if (count == 0) return;
    size -= count;
  }
}

std::unique_ptr<ByteSource> open_unpacked(const fs::path& path, const std::string& name) {
  std::array<char, 4> start{};
  const std::string_view magic(start.data(), FileSource(path).read(start.data(), start.size()));
  auto file = std::make_unique<FileSource>(path);
  if (magic.starts_with("\x1F\x8B")) return std::make_unique<GzipSource>(std::move(file), name);
  // The second opens a frame that readers skip, which pzstd writes first.
  if (magic == "\x28\xB5\x2F\xFD" || magic == "\x50\x2A\x4D\x18") {
    return std::make_unique<ZstdSource>(std::move(file), name);
  }
  return file;
}

std::unique_ptr<ByteSource> as_utf8(std::unique_ptr<ByteSource> source, const char* encoding, const std::string& name) {
  return std::make_unique<ConvertedSource>(std::move(source), encoding, name);
}

}  // namespace drover::data
