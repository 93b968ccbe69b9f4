#ifndef TFS_CC_IMAGE_RESIZE_H_
#define TFS_CC_IMAGE_RESIZE_H_

#include <cstdint>

namespace tfs {

// How one axis of an image is resized.
struct Axis {
  int64_t size;  // Of the image.
  // The part that is kept, with 0 <= start < end <= size. Pixel i reaches from i to i + 1.
  double start, end;
  int64_t new_size;
  int64_t is_reversed;
};

// Resizes a box of an image with a triangle filter, which is widened where it shrinks. A pixel has
// 1 to 4 bytes, and rows have no gaps between them. The result is the same on every CPU.
void Resize(const uint8_t* pixels, int channels, const Axis& rows, const Axis& columns,
            uint8_t* out);

}  // namespace tfs

#endif  // TFS_CC_IMAGE_RESIZE_H_
