#include "data/images/loader.h"

#include <fmt/format.h>

#include <set>

#include "base/digest.h"
#include "base/files.h"
#include "data/images/decode.h"

namespace drover::data {
namespace {

// A thread may still be at an image when its sample is gone.
Image with_own_bytes(Image image) {
  if (!image.path.empty() || image.owned_bytes) return image;
  image.owned_bytes = std::make_shared<const std::string>(image.bytes);
  image.bytes = *image.owned_bytes;
  return image;
}

}  // namespace

bool is_file_in_place(const Image& image) {
  std::error_code absent;
  return image.path.empty() || std::cmp_equal(fs::file_size(image.path, absent), image.file_bytes);
}

std::string describe_loss(const Image& image) {
  return fmt::format("the image {} has changed or is gone since the run started", image.path);
}

ImageLoader::~ImageLoader() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_all();
  std::ranges::for_each(workers_, &std::thread::join);
}

void ImageLoader::expect_now(std::vector<Image> images) {
  const std::scoped_lock lock(mutex_);
  now_ = std::move(images);
  drop_unexpected();
}

void ImageLoader::expect_next(std::vector<Image> images) {
  const std::scoped_lock lock(mutex_);
  now_ = std::exchange(next_, std::move(images));
  drop_unexpected();
}

void ImageLoader::drop_unexpected() {
  std::set<std::string_view> expected;
  for (const std::vector<Image>* list : {&now_, &next_}) {
    for (const Image& image : *list) expected.insert(image.key);
  }
  std::erase_if(started_, [&](const auto& entry) { return !expected.contains(entry.first); });
  while (!expected.empty() && std::ssize(workers_) < threads) workers_.emplace_back([this] { work(); });
  changed_.notify_all();
}

std::vector<uint8_t> ImageLoader::take(const Image& image) {
  std::unique_lock lock(mutex_);
  auto started = started_.extract(image.key);
  std::erase_if(now_, [&](const Image& expected) { return expected.key == image.key; });
  lock.unlock();
  changed_.notify_all();
  return started ? started.mapped().patches.get() : load(image);
}

std::vector<uint8_t> ImageLoader::load(const Image& image) const {
  if (image.path.empty()) return processor_.patches(decode_image(image.bytes, image.size.pixels()));
  const std::string bytes = is_file_in_place(image) ? read_file(image.path) : "";
  if (Digest().add(bytes).hex() != image.key)
    throw InputError(image.place, describe_loss(image), "Put it back as it was");
  return processor_.patches(decode_image(bytes, image.size.pixels()));
}

const Image* ImageLoader::next_to_start() const {
  int64_t bytes = 0;
  for (const auto& [key, started] : started_) bytes += started.bytes;
  if (bytes >= most_ready_bytes) return nullptr;
  for (const std::vector<Image>* list : {&now_, &next_}) {
    const auto found = std::ranges::find_if(*list, [&](const Image& image) { return !started_.contains(image.key); });
    if (found != list->end()) return &*found;
  }
  return nullptr;
}

void ImageLoader::work() {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, [&] { return is_ending_ || next_to_start() != nullptr; });
    if (is_ending_) return;
    const Image image = with_own_bytes(*next_to_start());
    std::packaged_task<std::vector<uint8_t>()> task([&] { return load(image); });
    started_[image.key] = {task.get_future(), image.patches() * processor_.patch_bytes()};
    lock.unlock();
    task();
  }
}

}  // namespace drover::data
