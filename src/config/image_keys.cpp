// The keys of vision-language models.
#include "config/fields.h"
#include "config/resolve.h"

namespace drover::config {

Table image_keys(Draft& c) {
  Field processor = choice_by_index({"AutoProcessor autoprocessor"},
                                    {"*", "Write `AutoProcessor`: the model's own files choose the processor"},
                                    [&c](size_t) { c.processor_type = "AutoProcessor"; }, {});
  processor.write = text(c.processor_type).write;
  Field size = whole_list(c.image_size, 1);
  size.read = [&c, read = size.read](const Value& value, Findings& findings) {
    constexpr int64_t longest_side = 8192;
    read(value, findings);
    if (c.image_size.size() > 2 || std::ranges::any_of(c.image_size, [](int64_t side) { return side > longest_side; }))
      findings.refuse(value.place, "`image_size` is not one or two sides of at most 8192 pixels",
                      "Write `image_size: 512`, or `image_size: [640, 480]`");
  };
  const auto if_set = [&c](const char* key, const Field& field) {
    return written_if(field, [&c, key] { return c.is_set(key); });
  };
  return {
      {"processor_type", processor,
       "Says that the data has images. Only a `plan` that does not read the data needs it."},
      {"processor_kwargs", if_set("processor_kwargs", free_mapping(c.processor_kwargs)),
       "Overrides of the image processor's settings, such as `max_pixels`. Exports keep them."},
      {"image_size", if_set("image_size", size),
       "Resize each image before the processor gets it. One number pads it to a square, and two are its width and "
       "height."},
      {"image_resize_algorithm", choice(c.image_resize_algorithm, {"bilinear", "bicubic", "lanczos"}),
       "The filter of that resizing.", used_by("`image_size`", [&c] { return !c.image_size.empty(); })},
      {"max_image_pixels", whole(c.max_image_pixels, 1),
       "A larger image is rejected before it is decoded. Unset: 89,478,485, which is Pillow's limit."},
      {"freeze_mm_modules", if_set("freeze_mm_modules", truth(c.freeze_mm_modules)),
       "Neither train nor adapt the vision tower and its projector. Each image's features are then computed once."},
  };
}

}  // namespace drover::config
