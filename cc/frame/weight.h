#ifndef TFS_CC_FRAME_WEIGHT_H_
#define TFS_CC_FRAME_WEIGHT_H_

#include <algorithm>

namespace tfs {

// About how many bytes some records take. It decides how much is held at once, and never an order.
struct Weight {
  double own = 0;      // Of their frames.
  double read = 0;     // Of all that a read of them holds, which includes their neighbours.
  double largest = 0;  // Of the largest part of `read` that cannot be divided.
  // Whether the records are so alike that any half of them weighs about half.
  bool is_even = true;

  // The weight of `count` records of one size, which are read without their neighbours.
  static Weight Of(double count, double bytes) { return {count * bytes, count * bytes, bytes}; }

  // One large record is let through, since no smaller read could avoid it.
  bool Fits(double bytes) const { return read - largest <= bytes; }

  Weight& operator+=(const Weight& other) {
    own += other.own;
    read += other.read;
    largest = std::max(largest, other.largest);
    is_even &= other.is_even;
    return *this;
  }
};

}  // namespace tfs

#endif  // TFS_CC_FRAME_WEIGHT_H_
